package httpapi_test

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/getkin/kin-openapi/openapi3filter"
	"github.com/getkin/kin-openapi/routers"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/adapters/httpapi"
	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/internal/brokertest"
	"github.com/lanemq/lanemq/internal/testenv"
)

const (
	patience = time.Minute
	poll     = 10 * time.Millisecond

	orders  = "/v1/topics/orders/messages"
	billing = "/v1/topics/orders/groups/billing/pull"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

var description = sync.OnceValue(func() *openapi3.T { return must(openapi3.NewLoader().LoadFromFile("openapi.yaml")) })

// api is a handler on a real server. Every exchange with it is held to the description.
type api struct {
	t       *testing.T
	client  *lanemq.Client
	handler *httpapi.Handler
	server  *httptest.Server
	// arrived hears of requests as they reach the handler, while it has room.
	arrived chan struct{}
	// token, if set, goes with every request.
	token string
}

func start(t *testing.T) *api {
	t.Parallel()
	return serve(t, brokertest.Start(t, broker.Config{CheckAfter: 50 * time.Millisecond}).Addr(), httpapi.Config{})
}

func serve(t *testing.T, addr string, cfg httpapi.Config) *api {
	if cfg.Client == nil {
		cfg.Client = brokertest.NewClient(t, lanemq.Config{Addrs: []string{addr}, Timeout: patience})
	}
	a := &api{t: t, client: cfg.Client, handler: must(httpapi.New(cfg)), arrived: make(chan struct{}, 1)}
	a.server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		select {
		case a.arrived <- struct{}{}:
		default:
		}
		a.handler.ServeHTTP(w, r)
	}))
	t.Cleanup(func() {
		assert.NoError(t, a.handler.Close())
		a.server.Close()
	})
	return a
}

type message struct {
	Topic, ID, Key string
	SubKey         string `json:"sub_key"`
	Partition      int
	Offset         uint64
	Attempt        int
	Retained       bool
	Metadata       map[string]string
	MetadataBase64 map[string]string `json:"metadata_base64"`
	Text           string
	JSON           json.RawMessage
	Base64         []byte
}

type run struct {
	Receipt  string
	Messages []message
}

func (r run) at(verb string) string { return "/v1/receipts/" + r.Receipt + "/" + verb }

// reply has the fields of every answer.
type reply struct {
	header http.Header
	body   []byte

	Status       int
	Code, Detail string
	ID, Handle   string
	Offset       uint64
	Duplicate    bool
	Error        *reply
	Acks         []reply
	Runs         []run
	CheckBacks   []struct {
		ID, Database, Topic, Key, Handle string
		Restored                         bool
	} `json:"check_backs"`
}

// send is safe in any goroutine. header is names and values in turn.
func (a *api) send(method, target, body string, header ...string) reply {
	request := must(http.NewRequestWithContext(a.t.Context(), method, a.server.URL+target, strings.NewReader(body)))
	request.Header.Set("Content-Type", "application/json")
	if a.token != "" {
		request.Header.Set("Authorization", "Bearer "+a.token)
	}
	for i := 0; i < len(header); i += 2 {
		if request.Header.Set(header[i], header[i+1]); header[i] == "Host" {
			request.Host = header[i+1]
		}
	}
	response, err := a.server.Client().Do(request)
	if !assert.NoError(a.t, err) {
		return reply{}
	}
	defer response.Body.Close()
	r := reply{header: response.Header, body: must(io.ReadAll(response.Body)), Status: response.StatusCode}
	if strings.HasSuffix(r.header.Get("Content-Type"), "json") {
		assert.NoError(a.t, json.Unmarshal(r.body, &r))
		assert.Equal(a.t, response.StatusCode, r.Status)
	}
	request.Body = io.NopCloser(strings.NewReader(body))
	a.validate(request, r)
	return r
}

// validate holds every answer to the description, and every request that succeeded.
func (a *api) validate(request *http.Request, r reply) {
	route, values := findRoute(request)
	if route == nil {
		assert.Contains(a.t, []string{"no-route", "wrong-method"}, r.Code, "%s is not described", request.URL)
		var body any
		assert.NoError(a.t, json.Unmarshal(r.body, &body))
		assert.NoError(a.t, description().Components.Schemas["Problem"].Value.VisitJSON(body))
		return
	}
	input := &openapi3filter.RequestValidationInput{Request: request, PathParams: values, Route: route, Options: &openapi3filter.Options{
		AuthenticationFunc:    openapi3filter.NoopAuthenticationFunc,
		IncludeResponseStatus: true, SkipSettingDefaults: true, ExcludeRequestBody: strings.HasPrefix(route.Path, "/v1/topics/"),
	}}
	if r.Status < http.StatusBadRequest {
		assert.NoError(a.t, openapi3filter.ValidateRequest(context.Background(), input))
		for name := range request.URL.Query() {
			assert.NotNil(a.t, route.Operation.Parameters.GetByInAndName("query", name), "the parameter %s is not described", name)
		}
	}
	assert.NoError(a.t, openapi3filter.ValidateResponse(context.Background(), &openapi3filter.ResponseValidationInput{
		RequestValidationInput: input, Status: r.Status, Header: r.header, Body: io.NopCloser(bytes.NewReader(r.body)), Options: input.Options,
	}), "%s: %.300s", request.URL, r.body)
}

func findRoute(request *http.Request) (*routers.Route, map[string]string) {
	parts := strings.Split(request.URL.EscapedPath(), "/")
	for path, item := range description().Paths.Map() {
		pattern, values := strings.Split(path, "/"), map[string]string{}
		matches := len(pattern) == len(parts)
		for i := 0; matches && i < len(parts); i++ {
			if name, isVariable := strings.CutPrefix(pattern[i], "{"); isVariable && parts[i] != "" {
				values[strings.TrimSuffix(name, "}")] = parts[i]
			} else {
				matches = pattern[i] == parts[i]
			}
		}
		if operation := item.GetOperation(request.Method); matches && operation != nil {
			return &routers.Route{Spec: description(), Path: path, PathItem: item, Method: request.Method, Operation: operation}, values
		}
	}
	return nil, nil
}

func (a *api) post(target, body string, header ...string) reply {
	return a.send(http.MethodPost, target, body, header...)
}

func (a *api) ok(target, body string, header ...string) reply {
	a.t.Helper()
	r := a.post(target, body, header...)
	require.Contains(a.t, []int{http.StatusOK, http.StatusNoContent}, r.Status, "%s: %s", target, r.body)
	return r
}

func (a *api) refused(status int, code string, r reply) reply {
	a.t.Helper()
	assert.Equal(a.t, status, r.Status, "%.300s", r.body)
	assert.Equal(a.t, code, r.Code, "%.300s", r.body)
	return r
}

// next waits for one run of the group billing.
func (a *api) next(query string) run {
	a.t.Helper()
	runs := a.ok(billing+"?wait=1m&timeout=10m"+query, "").Runs
	require.Len(a.t, runs, 1)
	return runs[0]
}

// ready returns the payloads that the group billing could have now, and leaves them there.
func (a *api) ready() (texts []string) {
	a.t.Helper()
	for _, r := range a.ok(billing+"?wait=0s&runs=256&batch_size=1024", "").Runs {
		texts = append(texts, r.texts()...)
		a.ok(r.at("release"), "")
	}
	return texts
}

func (r run) texts() (texts []string) {
	for _, m := range r.Messages {
		texts = append(texts, m.Text)
	}
	return texts
}

func (a *api) group() lanemq.GroupStatus {
	return must(a.client.Admin().Topic(a.t.Context(), "orders")).Groups["billing"]
}

// background returns once the request has reached the handler.
func (a *api) background(target string) <-chan reply {
	select {
	case <-a.arrived:
	default:
	}
	answered := make(chan reply, 1)
	go func() { answered <- a.post(target, "") }()
	receive(a.t, a.arrived)
	return answered
}

// waiting starts a pull for a group that is new, and returns once the broker has it.
func (a *api) waiting(query string) <-chan reply {
	answered := a.background(billing + "?wait=1m&timeout=10m" + query)
	require.Eventually(a.t, func() bool {
		status, err := a.client.Admin().Topic(a.t.Context(), "orders")
		return err == nil && len(status.Groups) > 0
	}, patience, poll)
	return answered
}

func receive[T any](t *testing.T, c <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-c:
	case <-time.After(patience / 2):
		t.Fatal("timed out")
	}
	return value
}
