package httpapi

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"os"
	"path"
	"strconv"
	"sync"
	"time"
)

const (
	// maxBodyBytes has room for the largest message in base64.
	maxBodyBytes = 8 << 20
	// lastWords is how long an answer has to get out once its request is aborted.
	lastWords = time.Second
)

// request is one that has been admitted.
type request struct {
	*http.Request
	caller
	handler *Handler
	w       http.ResponseWriter
	// ctx ends when the client has gone, or Close has lost its patience.
	ctx   context.Context
	query query
	// buffered is its share of the handler's buffer.
	buffered int
	bodyRead bool

	mu    sync.Mutex // guards the connection's deadlines, and ended
	ended bool
}

// answer is a success.
type answer struct {
	contentType string
	body        []byte // none means 204
	// unsent, if set, is called if the client cannot have got it.
	unsent func()
}

func asJSON[T any](value T) (answer, error) {
	var body bytes.Buffer
	encoder := json.NewEncoder(&body)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	return answer{contentType: "application/json", body: body.Bytes()}, err
}

func isClean(p string) bool { return path.Clean(p) == p }

func (h *Handler) newRequest(w http.ResponseWriter, r *http.Request) (_ *request, finish func()) {
	ctx, cancel := context.WithCancel(r.Context())
	req := &request{Request: r, handler: h, w: w, ctx: ctx}
	// A deadline that has passed cannot always be moved, so the server's goes now.
	req.setDeadline((*http.ResponseController).SetWriteDeadline, 0)
	unwatch := context.AfterFunc(h.aborted, func() {
		cancel()
		req.setDeadline((*http.ResponseController).SetReadDeadline, 0)
		req.setDeadline((*http.ResponseController).SetWriteDeadline, 0)
	})
	return req, func() {
		unwatch()
		cancel()
		h.buffer.refund(req.user, req.buffered)
		h.buffer.release(req.buffered)
		req.mu.Lock()
		defer req.mu.Unlock()
		req.ended = true
	}
}

// setDeadline takes 0 for none. Once the handler has aborted, every one is soon.
func (r *request) setDeadline(set func(*http.ResponseController, time.Time) error, d time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.handler.aborted.Err() != nil {
		d = lastWords
	}
	var at time.Time
	if d > 0 {
		at = time.Now().Add(d)
	}
	if !r.ended {
		_ = set(http.NewResponseController(r.w), at) // a writer without deadlines has none to get in the way
	}
}

// identify finds the caller, and unless it fails has charged it the request's slot.
func (r *request) identify(to route) (err error) {
	if to.public {
		return nil
	}
	ctx := r.ctx
	if to.polls {
		var stop func()
		ctx, stop = r.untilDrain()
		defer stop()
	}
	if r.caller, err = r.handler.callerOf(ctx, r.Request); err != nil {
		return err
	}
	return r.handler.slotsFor(to).charge(r.user, 1)
}

func (r *request) run(to route) (answer, error) {
	if !to.hasBody {
		// Settings sent as JSON would be ignored, and a confirm of some confirm all.
		if _, err := r.readBody(0); errors.Is(err, errPastLimit) {
			return answer{}, problemf(invalid, "this route takes no body; give its parameters in the query")
		} else if err != nil {
			return answer{}, err
		}
	}
	if err := r.query.parse(r.URL.RawQuery); err != nil {
		return answer{}, err
	}
	return to.serve(r)
}

// untilDrain is the context for a long poll.
func (r *request) untilDrain() (context.Context, func()) {
	ctx, cancel := context.WithCancel(r.ctx)
	unwatch := context.AfterFunc(r.handler.draining, cancel)
	return ctx, func() {
		unwatch()
		cancel()
	}
}

// topic is the one that the path names.
func (r *request) topic() string {
	domain := r.PathValue("domain")
	if domain == "" {
		domain = "default"
	}
	return "lane://" + domain + "/" + r.PathValue("topic")
}

var errPastLimit = errors.New("the body is past its limit")

// body reads the whole of it.
func (r *request) body(limit int) ([]byte, error) {
	if coding := r.Header.Get("Content-Encoding"); coding != "" && coding != "identity" {
		return nil, problemf(unsupported, "a body cannot have a Content-Encoding")
	}
	body, err := r.readBody(limit)
	if errors.Is(err, errPastLimit) {
		return nil, problemf(tooLarge, "the body has more than its limit of %d bytes", limit)
	}
	return body, err
}

// readBody charges the buffer as bytes arrive, so that to announce them costs others nothing.
func (r *request) readBody(limit int) ([]byte, error) {
	const step = 64 << 10
	if r.ContentLength > int64(limit) {
		return nil, errPastLimit
	}
	r.setDeadline((*http.ResponseController).SetReadDeadline, transferTimeout)
	var body bytes.Buffer
	for {
		n, err := io.CopyN(&body, r.Body, int64(min(step, limit+1-body.Len())))
		if body.Len() > limit {
			return nil, errPastLimit
		}
		if err := r.buffer(int(n)); err != nil {
			return nil, err
		}
		switch {
		case errors.Is(err, io.EOF):
			// The server now watches for the client to go, and would take a deadline for that.
			r.setDeadline((*http.ResponseController).SetReadDeadline, 0)
			r.bodyRead = true
			return body.Bytes(), nil
		case err != nil && r.handler.aborted.Err() != nil:
			return nil, problemf(unavailable, "the node is draining")
		case errors.Is(err, os.ErrDeadlineExceeded):
			return nil, problemf(slowRequest, "the body took more than %v", transferTimeout)
		case err != nil:
			return nil, problemf(invalid, "the body cannot be read: %v", err)
		}
	}
}

func (r *request) buffer(n int) error {
	b := r.handler.buffer
	if err := b.take(n); err != nil {
		return err
	}
	if err := b.charge(r.user, n); err != nil {
		b.release(n)
		return err
	}
	r.buffered += n
	return nil
}

func (r *request) send(a answer) error {
	if err := r.Context().Err(); err != nil && a.unsent != nil {
		return err
	}
	status := http.StatusOK
	if a.body == nil {
		status = http.StatusNoContent
	}
	r.setDeadline((*http.ResponseController).SetWriteDeadline, transferTimeout)
	return write(r.w, status, a)
}

func (r *request) fail(err error) {
	r.setDeadline((*http.ResponseController).SetWriteDeadline, transferTimeout)
	if r.bodyRead {
		writeProblem(r.w, r.Request, err)
	} else {
		refuse(r.w, r.Request, err)
	}
}

// write flushes, so that the answer is out before Close returns.
func write(w http.ResponseWriter, status int, a answer) error {
	header := w.Header()
	header.Set("Cache-Control", "no-store")
	header.Set("X-Content-Type-Options", "nosniff")
	if a.body != nil {
		header.Set("Content-Type", a.contentType)
		header.Set("Content-Length", strconv.Itoa(len(a.body)))
	}
	w.WriteHeader(status)
	if _, err := w.Write(a.body); err != nil && a.body != nil {
		return err
	}
	if err := http.NewResponseController(w).Flush(); !errors.Is(err, http.ErrNotSupported) {
		return err
	}
	return nil
}
