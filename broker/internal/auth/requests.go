package auth

import (
	"cmp"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/lanemq/lanemq/internal/wire"
)

// Authorize refuses a request, or a stream's first, that c has no right to make.
// One of a kind that is not named here takes every right.
//
// What depends on more than the request is checked where that is known: listings
// leave out what c may not see, and a partition checks keys and whose a half is.
func (c Caller) Authorize(request proto.Message) *wire.Error {
	if c.HasEveryRight() {
		return nil
	}
	switch r := request.(type) {
	case *wire.DescribeCallerRequest, *wire.ListTopicsRequest, *wire.ListDomainsRequest, *wire.ListRoutesRequest, *wire.DeleteRouteRequest:
		return nil
	case *wire.LocateTopicRequest:
		return c.need(Any, r.GetTopic(), someKeys)
	case *wire.DescribeTopicRequest:
		return c.need(Any, r.GetTopic(), everyKey)
	case *wire.DescribePartitionRequest:
		return c.need(Any, r.GetPartition().GetTopic(), everyKey)
	case *wire.DescribeDomainRequest:
		return c.unless(c.HasSomeIn(r.GetDomain()), "use domain "+r.GetDomain())

	case *wire.ProduceRequest:
		return c.need(Publish, r.GetOpen().GetPartition().GetTopic(), someKeys)
	case *wire.CheckBackRequest:
		return c.unless(slices.ContainsFunc(c.GetGrants(), func(g *wire.Grant) bool { return gives(g, Publish) }), "publish, so it has no halves to answer for")

	case *wire.ConsumeRequest:
		a := r.GetAttach()
		return c.join(a.GetPartition().GetTopic(), a.GetGroup(), a.GetConfig())
	case *wire.SubscribeRequest:
		if r.GetUnattended() {
			return c.need(Admin, topicOf(r), everyKey)
		}
		return c.need(Consume, r.GetPartition().GetTopic(), selectedBy(r.GetFilter()))
	case *wire.TakeRequest:
		return c.join(r.GetTopic(), r.GetTaker().GetGroup(), r.GetTaker().GetConfig())
	case *wire.AwaitRunRequest:
		return c.join(r.GetPartition().GetTopic(), r.GetTaker().GetGroup(), r.GetTaker().GetConfig())
	case *wire.LendRequest:
		return c.join(r.GetPartition().GetTopic(), r.GetTaker().GetGroup(), r.GetTaker().GetConfig())
	case *wire.SettleRequest:
		receipt, err := wire.ParseReceipt(r.GetReceipt())
		return cmp.Or(err, c.need(Consume, receipt.GetPartition().GetTopic(), someKeys))
	case *wire.DescribeLanesRequest, *wire.ListDeadRequest, *wire.ListPausedKeysRequest, *wire.TraceRequest:
		return c.need(Consume, topicOf(r), everyKey)
	case *wire.ManageGroupRequest:
		return c.manage(r)

	case *wire.SwapRecordRequest, *wire.ListRecordsRequest, *wire.ListHalvesRequest, *wire.DecideHalfRequest:
		return c.need(Admin, topicOf(r), everyKey)
	case *wire.CreateTopicRequest:
		return c.need(Admin, r.GetTopic(), everyKey)
	case *wire.ConfigureTopicRequest:
		return c.need(Admin, r.GetTopic(), everyKey)
	case *wire.DeleteTopicRequest:
		return c.need(Admin, r.GetTopic(), everyKey)
	case *wire.PutRouteRequest:
		return c.AuthorizeRoute(r.GetRoute())
	case *wire.ConfigureDomainRequest:
		return c.unless(c.administers(r.GetDomain()), "administer domain "+r.GetDomain())
	}
	return c.denied("administer the broker")
}

// AuthorizeRoute refuses unless c may make or delete a route. The broker copies
// with its own rights, so that takes the right on both topics.
func (c Caller) AuthorizeRoute(r *wire.Route) *wire.Error {
	return cmp.Or(c.need(Admin, r.GetFrom(), everyKey), c.need(Admin, r.GetTo(), everyKey))
}

// AuthorizeLimits refuses a change to what keeps a domain from crowding out others.
func (c Caller) AuthorizeLimits(old, asked *wire.Settings) *wire.Error {
	return c.unless(c.HasEveryRight() || wire.DomainLimits(old) == wire.DomainLimits(asked), "change a domain's quota, rate or limits, which takes every right")
}

// AuthorizeMetrics refuses unless c may describe every topic, as the metrics do.
func (c Caller) AuthorizeMetrics() *wire.Error {
	return c.unless(slices.ContainsFunc(c.GetGrants(), func(g *wire.Grant) bool {
		return gives(g, Any) && g.GetDomain() == "*" && g.GetTopics() == "*" && g.GetKeys() == ""
	}), "read the metrics, which takes some right on */* with every key")
}

// join is for a group's member. A group that exists takes one only with its own filter.
func (c Caller) join(topic, group string, cfg *wire.GroupConfig) *wire.Error {
	if strings.HasPrefix(group, wire.RouteGroupPrefix) {
		return c.need(Admin, topic, everyKey)
	}
	return c.need(Consume, topic, selectedBy(cfg.GetFilter()))
}

func (c Caller) manage(r *wire.ManageGroupRequest) *wire.Error {
	switch r.GetCommand().(type) {
	case *wire.ManageGroupRequest_Create, *wire.ManageGroupRequest_Delete:
		return c.join(topicOf(r), r.GetGroup(), r.GetCreate())
	}
	return c.need(Admin, topicOf(r), everyKey)
}

func (c Caller) unless(allowed bool, what string) *wire.Error {
	if allowed {
		return nil
	}
	return c.denied(what)
}

// topicOf is for a request that has a partition.
func topicOf(request proto.Message) string {
	return request.(interface{ GetPartition() *wire.Partition }).GetPartition().GetTopic()
}
