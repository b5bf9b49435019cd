package httpapi_test

import (
	"net/http"
	"os"
	"regexp"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq/adapters/httpapi"
)

func TestTheDescriptionHasExactlyTheRoutes(t *testing.T) {
	a := start(t)
	require.NoError(t, must(openapi3.NewLoader().LoadFromFile("openapi.yaml")).Validate(t.Context()))
	var described []string
	for path, item := range description().Paths.Map() {
		for method := range item.Operations() {
			described = append(described, method+" "+path)
		}
	}
	assert.ElementsMatch(t, httpapi.Routes(), described)
	assert.Equal(t, must(os.ReadFile("openapi.yaml")), a.send(http.MethodGet, "/v1/openapi.yaml", "").body)
}

// The harness checks the other direction: that each parameter which works is described.
func TestEveryDescribedParameterIsKnown(t *testing.T) {
	a := start(t)
	for path, item := range description().Paths.Map() {
		if item.Post == nil {
			continue
		}
		target := regexp.MustCompile(`\{\w+\}`).ReplaceAllString(path, "x")
		assert.Contains(t, a.post(target+"?~=", "").Detail, `no parameter "~"`, path)
		for _, parameter := range item.Post.Parameters {
			if p := parameter.Value; p.In == "query" {
				// Of two unknown names, the first in order is the one to be named.
				r := a.refused(http.StatusBadRequest, "invalid", a.post(target+"?~=&"+p.Name+"=1", ""))
				assert.NotContains(t, r.Detail, `no parameter "`+p.Name, path)
			}
		}
	}
}

func TestUnknownPathsAndMethodsAreProblems(t *testing.T) {
	a := start(t)
	for _, path := range []string{"/v1/", "/v1/topics", "/v1/topics//orders/messages", orders + "/"} {
		a.refused(http.StatusNotFound, "no-route", a.post(path, "x"))
	}
	r := a.refused(http.StatusMethodNotAllowed, "wrong-method", a.send(http.MethodGet, billing, ""))
	assert.Equal(t, http.MethodPost, r.header.Get("Allow"))
	assert.Equal(t, "application/problem+json", r.header.Get("Content-Type"))
	assert.Empty(t, must(a.client.Admin().Topics(t.Context())))
}
