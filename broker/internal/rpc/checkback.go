package rpc

import (
	"context"
	"sync"
	"time"

	"google.golang.org/grpc"

	"github.com/lanemq/lanemq/internal/link"
	"github.com/lanemq/lanemq/internal/wire"
)

// asker puts a question to a member of a producer group, once that has room
// for one. answer is called exactly once, with "unknown" if there is no other.
type asker func(ctx context.Context, question *wire.CheckBackResponse, answer func(wire.Verdict))

// CheckBack implements [wire.BrokerServiceServer].
func (s *Server) CheckBack(stream wire.BrokerService_CheckBackServer) error {
	return s.serve(stream, func(ctx context.Context, t *turn) error {
		hello, err := stream.Recv()
		if err != nil {
			return err
		}
		if refusal := wire.CheckName("producer group", hello.GetProducerGroup()); refusal != nil {
			return refusal
		}
		return t.take(ctx, func() error {
			open := &questions{stream: stream, slots: make(chan struct{}, wire.MaxOpenChecks), open: map[uint64]question{}}
			defer open.giveUp()
			ctx, stop := context.WithCancelCause(ctx)
			defer stop(nil)
			s.readers.Go(func() { stop(open.receive(stream)) })
			return s.node.findChecks(ctx, hello.GetProducerGroup(), open.ask)
		})
	})
}

// relayChecks offers to answer for the producer group on another node, and
// passes its questions on, until ctx ends or that node refuses for good.
func relayChecks(ctx context.Context, producerGroup string, ask asker, connect func(context.Context) (context.Context, grpc.ClientConnInterface, error)) error {
	relay := func() error {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		ctx, conn, err := connect(ctx)
		if err != nil {
			return err
		}
		upstream, err := wire.NewBrokerServiceClient(conn).CheckBack(ctx)
		if err != nil {
			return err
		}
		var sending sync.Mutex
		question, err := link.RoundTrip(upstream, &wire.CheckBackRequest{ProducerGroup: producerGroup})
		for ; err == nil; question, err = upstream.Recv() {
			number := question.GetQuestion()
			ask(ctx, question, func(verdict wire.Verdict) {
				sending.Lock()
				defer sending.Unlock()
				// If the stream has broken, the other node asks again.
				_ = upstream.Send(&wire.CheckBackRequest{Question: number, Verdict: verdict})
			})
		}
		return err
	}
	// Whatever the error, the half stays in doubt where it is, and shows there.
	for failures := 1; ; failures++ {
		if err := relay(); wire.AsError(err).GetCode() != wire.Code_CODE_UNAVAILABLE {
			return err
		}
		if !link.WaitToRedial(ctx, failures) {
			return context.Cause(ctx)
		}
	}
}

// questions are those that one stream has been asked and has not answered.
type questions struct {
	stream  wire.BrokerService_CheckBackServer
	sending sync.Mutex
	slots   chan struct{} // has one entry for each

	mu   sync.Mutex
	last uint64
	open map[uint64]question
}

type question struct {
	answer  func(wire.Verdict)
	timeout *time.Timer
}

func (q *questions) ask(ctx context.Context, asked *wire.CheckBackResponse, answer func(wire.Verdict)) {
	select {
	case q.slots <- struct{}{}:
	case <-ctx.Done():
		answer(wire.Verdict_VERDICT_UNSPECIFIED)
		return
	}
	asked.Question = q.add(answer)
	q.sending.Lock()
	defer q.sending.Unlock()
	_ = q.stream.Send(asked) // a broken stream ends receive, and then giveUp answers
}

func (q *questions) add(answer func(wire.Verdict)) uint64 {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.last++
	number := q.last
	timeout := time.AfterFunc(wire.CheckTimeout, func() { q.answer(number, wire.Verdict_VERDICT_UNSPECIFIED) })
	q.open[number] = question{answer: answer, timeout: timeout}
	return number
}

func (q *questions) receive(stream wire.BrokerService_CheckBackServer) error {
	for {
		answer, err := stream.Recv()
		if err != nil {
			return err
		}
		q.answer(answer.GetQuestion(), answer.GetVerdict())
	}
}

func (q *questions) answer(number uint64, verdict wire.Verdict) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.close(number, verdict)
}

// giveUp answers "unknown" to all that are open, so that another member is asked.
func (q *questions) giveUp() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for number := range q.open {
		q.close(number, wire.Verdict_VERDICT_UNSPECIFIED)
	}
}

func (q *questions) close(number uint64, verdict wire.Verdict) {
	if asked, ok := q.open[number]; ok {
		delete(q.open, number)
		asked.timeout.Stop()
		asked.answer(verdict)
		<-q.slots
	}
}
