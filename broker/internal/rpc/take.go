package rpc

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/lanemq/lanemq/internal/link"
	"github.com/lanemq/lanemq/internal/wire"
)

const (
	// stragglerTime is how long a take that has an offer waits for the other
	// partitions', and how often it asks one that is down again.
	stragglerTime = 250 * time.Millisecond
	// partitionTimeout is how long a partition gets to answer, beside any wait.
	partitionTimeout = 10 * time.Second
	// maxLenders is how many partitions one take borrows from. Each costs a write.
	maxLenders = 8
)

// takeService lends runs by receipt, on a member and a proxy alike.
type takeService struct {
	wire.UnimplementedTakeServiceServer

	server *Server
}

// offer is what one partition has answered to AwaitRun.
type offer struct {
	partition *wire.Partition
	*wire.AwaitRunResponse
	err *wire.Error
}

// untilDrain is the context for a wait.
func (s *takeService) untilDrain(ctx context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	unwatch := context.AfterFunc(s.server.draining, func() { cancel(wire.Unavailablef("the broker is stopping")) })
	return ctx, func() {
		unwatch()
		cancel(nil)
	}
}

// Take implements [wire.TakeServiceServer].
//
// It waits with calls that lend nothing, and borrows with calls that do not
// wait. Were it to borrow from all partitions at once and keep the first answer,
// the nearest would always win, and the others' runs would be lent to nobody.
func (s *takeService) Take(callCtx context.Context, request *wire.TakeRequest) (*wire.TakeResponse, error) {
	taker, wait := request.GetTaker(), time.Duration(request.GetWaitMs())*time.Millisecond
	if refusal := wire.CheckTaker(taker); refusal != nil {
		return nil, refusal
	}
	if wait > wire.MaxTakeWait {
		return nil, wire.Errorf(wire.Code_CODE_INVALID, "the wait is %v; it may be at most %v", wait, wire.MaxTakeWait)
	}
	deadline := time.Now().Add(wait)
	ctx, stop := s.untilDrain(callCtx)
	defer stop()
	located, err := s.server.node.LocateTopic(ctx, &wire.LocateTopicRequest{Topic: request.GetTopic(), Create: !taker.GetMustExist()})
	if err != nil {
		return nil, wire.AsError(err)
	}
	var partitions []*wire.Partition
	for index := range located.GetTopic().GetPartitions() {
		partitions = append(partitions, &wire.Partition{Topic: located.GetTopic().GetName(), Index: uint32(index), TopicId: located.GetTopic().GetId()})
	}
	for {
		offers, err := s.findOffers(ctx, partitions, taker, deadline)
		if len(offers) == 0 {
			return reply(&wire.TakeResponse{}, err)
		}
		runs, err := s.borrow(ctx, offers, taker)
		if len(runs) > 0 && callCtx.Err() != nil {
			s.giveBack(ctx, runs)
			return nil, wire.AsError(callCtx.Err())
		}
		if len(runs) > 0 {
			return &wire.TakeResponse{Runs: runs}, nil
		}
		// Others were quicker, or what was ready had expired. Either way the group has moved on.
		if err != nil || time.Since(deadline) > stragglerTime {
			return reply(&wire.TakeResponse{}, err)
		}
	}
}

// findOffers returns the partitions that have a run. It returns none and no
// error only if the deadline has passed and every partition has answered.
func (s *takeService) findOffers(ctx context.Context, partitions []*wire.Partition, taker *wire.Taker, deadline time.Time) ([]offer, error) {
	for failures := 1; ; failures++ {
		ready, quiet, failure := s.poll(ctx, partitions, taker, 0)
		wait := time.Until(deadline)
		switch {
		case len(ready) > 0 || failure == nil && wait <= 0:
			return ready, nil
		case failure != nil && (wait <= 0 || len(quiet) == 0 || failure.GetCode() != wire.Code_CODE_UNAVAILABLE):
			return nil, failure
		case failure != nil:
			wait = min(wait, stragglerTime)
		}
		switch ready, _, failure = s.poll(ctx, quiet, taker, wait); {
		case len(ready) > 0:
			return ready, nil
		case failure != nil && (failure.GetCode() != wire.Code_CODE_UNAVAILABLE || !link.WaitToRedial(ctx, failures)):
			return nil, failure
		}
	}
}

// poll asks partitions at once. With a wait, it ends at the first offer or failure.
func (s *takeService) poll(ctx context.Context, partitions []*wire.Partition, taker *wire.Taker, wait time.Duration) (
	ready []offer, quiet []*wire.Partition, failure *wire.Error,
) {
	var calls sync.WaitGroup
	defer calls.Wait()
	ctx, cancel := context.WithTimeout(ctx, wait+partitionTimeout)
	defer cancel()
	answers, waitMs := make(chan offer, len(partitions)), uint32((wait+time.Millisecond-1)/time.Millisecond)
	for _, partition := range partitions {
		calls.Go(func() {
			o := offer{partition: partition}
			var err error
			if o.AwaitRunResponse, err = s.AwaitRun(ctx, &wire.AwaitRunRequest{Partition: partition, Taker: taker, WaitMs: waitMs}); err != nil {
				o.err = wire.AsError(err)
			}
			answers <- o
		})
	}
	var impatient <-chan time.Time
	for range partitions {
		select {
		case <-impatient:
			return ready, quiet, failure
		case o := <-answers:
			switch {
			case o.err != nil && (failure == nil || failure.GetCode() == wire.Code_CODE_UNAVAILABLE):
				failure = o.err
			case o.GetReady():
				if ready = append(ready, o); impatient == nil {
					impatient = time.After(stragglerTime)
				}
			case o.err == nil:
				quiet = append(quiet, o.partition)
			}
		}
		if wait > 0 && (len(ready) > 0 || failure != nil) {
			break
		}
	}
	return ready, quiet, failure
}

// borrow shares the take among the partitions, in a random order, except that a
// key with no run out goes before any that has one.
func (s *takeService) borrow(ctx context.Context, offers []offer, taker *wire.Taker) (runs []*wire.LentRun, failure error) {
	rand.Shuffle(len(offers), func(i, j int) { offers[i], offers[j] = offers[j], offers[i] })
	starved := slices.DeleteFunc(slices.Clone(offers), func(o offer) bool { return !o.GetStarved() })
	offers = slices.Concat(starved, slices.DeleteFunc(offers, offer.GetStarved))
	offers = offers[:min(len(offers), maxLenders)]

	// A call that is cancelled might have lent runs, and their receipts would be lost.
	lending, cancel := context.WithTimeout(context.WithoutCancel(ctx), partitionTimeout)
	defer cancel()
	share, room := proto.CloneOf(taker), wire.MaxTakenBytes
	for i, o := range offers {
		wanted, lenders := int(taker.GetRuns())-len(runs), len(offers)-i
		if wanted == 0 || room <= 0 || ctx.Err() != nil {
			break
		}
		share.Runs = uint32((wanted + lenders - 1) / lenders)
		response, err := s.Lend(lending, &wire.LendRequest{Partition: o.partition, Taker: share, MaxBytes: uint32(room)})
		runs, room, failure = append(runs, response.GetRuns()...), room-proto.Size(response), cmp.Or(failure, err)
	}
	return runs, cmp.Or(failure, context.Cause(ctx))
}

// giveBack spares runs whose caller has gone their timeout, if it can.
func (s *takeService) giveBack(ctx context.Context, runs []*wire.LentRun) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), partitionTimeout)
	defer cancel()
	var calls sync.WaitGroup
	for _, lent := range runs {
		calls.Go(func() {
			_, _ = s.Settle(ctx, &wire.SettleRequest{Receipt: lent.GetReceipt(), Rest: &wire.SettleRequest_Release{Release: true}})
		})
	}
	calls.Wait()
}

// AwaitRun implements [wire.TakeServiceServer].
func (s *takeService) AwaitRun(ctx context.Context, request *wire.AwaitRunRequest) (*wire.AwaitRunResponse, error) {
	ctx, stop := s.untilDrain(ctx)
	defer stop()
	switch to, err := s.server.node.route(ctx, request.GetPartition()); {
	case err != nil:
		return nil, wire.AsError(err)
	case to.primary == nil:
		return reply(wire.NewTakeServiceClient(to.conn).AwaitRun(to.ctx, request))
	default:
		return reply(to.primary.AwaitRun(ctx, request))
	}
}

// Lend implements [wire.TakeServiceServer].
func (s *takeService) Lend(ctx context.Context, request *wire.LendRequest) (*wire.LendResponse, error) {
	switch to, err := s.server.node.route(ctx, request.GetPartition()); {
	case err != nil:
		return nil, wire.AsError(err)
	case to.primary == nil:
		return reply(wire.NewTakeServiceClient(to.conn).Lend(to.ctx, request))
	default:
		return reply(to.primary.Lend(ctx, request))
	}
}

// Settle implements [wire.TakeServiceServer].
func (s *takeService) Settle(ctx context.Context, request *wire.SettleRequest) (*wire.SettleResponse, error) {
	receipt, refusal := wire.ParseReceipt(request.GetReceipt())
	if refusal != nil {
		return nil, refusal
	}
	to, err := s.server.node.route(ctx, receipt.GetPartition())
	if err == nil && to.primary == nil {
		_, err = wire.NewTakeServiceClient(to.conn).Settle(to.ctx, request)
	} else if err == nil {
		err = to.primary.Settle(ctx, receipt, request)
	}
	if err != nil && wire.AsError(err).GetCode() == wire.Code_CODE_NOT_FOUND {
		err = wire.Errorf(wire.Code_CODE_LEASE_LOST, "%s", wire.AsError(err).GetReason())
	}
	return reply(&wire.SettleResponse{}, err)
}
