package broker_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	reflectionpb "google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/internal/testenv"
)

const (
	serving    = healthpb.HealthCheckResponse_SERVING
	notServing = healthpb.HealthCheckResponse_NOT_SERVING
)

// dialPlain connects as a tool that knows nothing of LaneMQ would.
func dialPlain(t *testing.T, node *broker.Node) (context.Context, *grpc.ClientConn) {
	conn := must(grpc.NewClient(node.Addr(), grpc.WithTransportCredentials(insecure.NewCredentials())))
	ctx, cancel := context.WithTimeout(t.Context(), 2*patience)
	t.Cleanup(func() {
		cancel()
		assert.NoError(t, conn.Close())
	})
	return ctx, conn
}

func nodeAndProxy(t *testing.T, cfg broker.Config) []*broker.Node {
	node := startNode(t, cfg)
	return []*broker.Node{node, startNode(t, broker.Config{Proxy: []string{node.Addr()}})}
}

func TestReflectionIsEnoughToMakeACall(t *testing.T) {
	t.Parallel()
	for _, node := range nodeAndProxy(t, broker.Config{Dir: t.TempDir()}) {
		ctx, conn := dialPlain(t, node)
		ask := func(request *reflectionpb.ServerReflectionRequest) *reflectionpb.ServerReflectionResponse {
			stream := must(reflectionpb.NewServerReflectionClient(conn).ServerReflectionInfo(ctx))
			require.NoError(t, stream.Send(request))
			require.NoError(t, stream.CloseSend())
			return must(stream.Recv())
		}
		services := map[string]protoreflect.ServiceDescriptor{}
		listed := ask(&reflectionpb.ServerReflectionRequest{MessageRequest: &reflectionpb.ServerReflectionRequest_ListServices{}})
		for _, service := range listed.GetListServicesResponse().GetService() {
			described := ask(&reflectionpb.ServerReflectionRequest{
				MessageRequest: &reflectionpb.ServerReflectionRequest_FileContainingSymbol{FileContainingSymbol: service.GetName()},
			})
			var files descriptorpb.FileDescriptorSet
			for _, data := range described.GetFileDescriptorResponse().GetFileDescriptorProto() {
				file := &descriptorpb.FileDescriptorProto{}
				require.NoError(t, proto.Unmarshal(data, file))
				files.File = append(files.File, file)
			}
			found := must(must(protodesc.NewFiles(&files)).FindDescriptorByName(protoreflect.FullName(service.GetName())))
			services[service.GetName()] = found.(protoreflect.ServiceDescriptor)
		}
		require.Contains(t, services, "grpc.health.v1.Health")
		require.True(t, services["lanemq.v1.BrokerService"].Methods().ByName("Produce").IsStreamingClient())

		method := services["lanemq.v1.AdminService"].Methods().ByName("DescribeBroker")
		response := dynamicpb.NewMessage(method.Output())
		require.NoError(t, conn.Invoke(ctx, "/lanemq.v1.AdminService/DescribeBroker", dynamicpb.NewMessage(method.Input()), response))
		assert.Len(t, response.Get(method.Output().Fields().ByName("id")).Bytes(), 16)
	}
}

func TestHealthKnowsItsServices(t *testing.T) {
	t.Parallel()
	ctx, conn := dialPlain(t, startNode(t, broker.Config{Dir: t.TempDir()}))
	client := healthpb.NewHealthClient(conn)
	listed := must(client.List(ctx, &healthpb.HealthListRequest{})).GetStatuses()
	for _, name := range []string{"", "lanemq.v1.BrokerService", "lanemq.v1.AdminService"} {
		assert.Equal(t, serving, must(client.Check(ctx, &healthpb.HealthCheckRequest{Service: name})).GetStatus(), name)
		assert.Equal(t, serving, listed[name].GetStatus(), name)
	}
	other := &healthpb.HealthCheckRequest{Service: "other"}
	_, err := client.Check(ctx, other)
	assert.Equal(t, codes.NotFound, status.Code(err))
	assert.Equal(t, healthpb.HealthCheckResponse_SERVICE_UNKNOWN, must(must(client.Watch(ctx, other)).Recv()).GetStatus())
}

func TestHealthFollowsTheLeaseAndTheDrain(t *testing.T) {
	t.Parallel()
	store, fault := behindProxy(t, testenv.Postgres(t))
	nodes := nodeAndProxy(t, broker.Config{Stores: []string{store}, NodeLease: 2 * time.Second})
	// A busy machine may cost a node its lease at any time, so other changes may come between.
	await := func(watch healthpb.Health_WatchClient, want healthpb.HealthCheckResponse_ServingStatus) {
		for got := healthpb.HealthCheckResponse_UNKNOWN; got != want; {
			got = must(watch.Recv()).GetStatus()
		}
	}
	var watches []healthpb.Health_WatchClient
	for _, node := range nodes {
		ctx, conn := dialPlain(t, node)
		watch := must(healthpb.NewHealthClient(conn).Watch(ctx, &healthpb.HealthCheckRequest{}))
		await(watch, serving)
		watches = append(watches, watch)
	}
	fault.Refuse()
	for _, watch := range watches {
		await(watch, notServing)
	}
	fault.Restore()
	for _, watch := range watches {
		await(watch, serving)
	}

	for i, watch := range slices.Backward(watches) {
		require.NoError(t, nodes[i].Close())
		last := serving
		response, err := watch.Recv()
		for ; err == nil; response, err = watch.Recv() {
			last = response.GetStatus()
		}
		assert.Equal(t, notServing, last)
		assert.ErrorContains(t, err, "the broker is stopping")
	}
}
