package rpc

import (
	"context"
	"sync"
	"time"

	"github.com/lanemq/lanemq/broker/internal/primary"
	"github.com/lanemq/lanemq/internal/wire"
)

// CheckBack implements [wire.BrokerServiceServer].
func (s *Server) CheckBack(stream wire.BrokerService_CheckBackServer) error {
	return s.serve(stream, func(ctx context.Context, busy *sync.Mutex) error {
		hello, err := stream.Recv()
		if err != nil {
			return err
		}
		if refusal := wire.CheckName("producer group", hello.GetProducerGroup()); refusal != nil {
			return refusal
		}
		return whileBusy(ctx, busy, func() error {
			open := &questions{slots: make(chan struct{}, wire.MaxOpenChecks), open: map[uint64]question{}}
			defer open.giveUp()
			ctx, stop := context.WithCancelCause(ctx)
			defer stop(nil)
			s.readers.Go(func() { stop(open.receive(stream)) })
			return s.ask(ctx, stream, hello.GetProducerGroup(), open)
		})
	})
}

func (s *Server) ask(ctx context.Context, stream wire.BrokerService_CheckBackServer, producerGroup string, open *questions) error {
	for number := uint64(1); ; number++ {
		select {
		case open.slots <- struct{}{}:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		check, err := s.primaries.NextCheck(ctx, producerGroup)
		if err != nil {
			return err
		}
		check.Question.Question = number
		open.add(number, check)
		if err := stream.Send(check.Question); err != nil {
			return err
		}
	}
}

// questions are those that one stream has been asked and has not answered.
type questions struct {
	slots chan struct{} // has one entry for each

	mu   sync.Mutex
	open map[uint64]question
}

type question struct {
	check   primary.Check
	timeout *time.Timer
}

func (q *questions) add(number uint64, check primary.Check) {
	q.mu.Lock()
	defer q.mu.Unlock()
	timeout := time.AfterFunc(wire.CheckTimeout, func() { q.answer(number, wire.Verdict_VERDICT_UNSPECIFIED) })
	q.open[number] = question{check: check, timeout: timeout}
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
		asked.check.Answer(verdict)
		<-q.slots
	}
}
