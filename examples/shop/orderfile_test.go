package main

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func writeFile(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "orders.jsonl")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func TestAnOrdersLinesMayBeAnywhereAndSavedAnyhow(t *testing.T) {
	orders, err := readOrders(writeFile(t, "\ufeff"+strings.Join([]string{
		`{"order":7,"line":5,"market":"Éire","sku":71053,"quantity":"-2","pence":339.0,"item":""}`,
		``,
		`{"order":"C1","line":1,"market":"Japan","sku":"b","quantity":1,"pence":0}`,
		`{"order":"7","line":2,"market":"Éire","sku":"a","quantity":6,"pence":255}`,
	}, "\r\n")))
	require.NoError(t, err)
	require.Equal(t, []Order{
		{ID: "7", Market: "Éire", Lines: []Line{{"a", 6, 255}, {"71053", -2, 339}}},
		{ID: "C1", Market: "Japan", Lines: []Line{{"b", 1, 0}}},
	}, orders)
}

func TestBadOrderFiles(t *testing.T) {
	const good = `{"order":"1","line":1,"market":"m","sku":"a","quantity":2,"pence":3}` + "\n"
	// second is the good line, and then its next with changes.
	second := func(oldNew ...string) string {
		return good + strings.NewReplacer(append(oldNew, `"line":1`, `"line":2`)...).Replace(good)
	}
	var longOrder strings.Builder
	for n := range maxOrderLines + 1 {
		longOrder.WriteString(strings.Replace(good, `"line":1`, fmt.Sprintf(`"line":%d`, n), 1))
	}
	for want, text := range map[string]string{
		`has no orders`:                                 "\n\n",
		`line 1: expected one JSON object`:              "order,line\n1,1\n",
		`line 2: expected one JSON object`:              good + good[:20],
		`line 2: order "1" has its line 1 twice`:        good + good,
		`line 2: field "market" is missing`:             second(`"market"`, `"country"`),
		`line 2: field "sku" is null`:                   second(`"a"`, `null`),
		`line 2: field "pence" is 2.55`:                 second(`:3`, `:2.55`),
		`line 2: field "pence" is 1000000001`:           second(`:3`, `:1000000001`),
		`line 2: field "sku" must have at most 100`:     second(`"a"`, `"`+strings.Repeat("a", 101)+`"`),
		`line 2: order "1" is in market "n" here`:       second(`"m"`, `"n"`),
		`line 2: the file's value is past the limit`:    second(`:2`, `:1000000000`, `:3`, `:-1000000000`),
		`line 2: longer than the limit`:                 good + strings.Repeat("x", maxLineBytes+1),
		`line 10001: order "1" is past the limit of 10`: longOrder.String(),
	} {
		require.ErrorContains(t, run(t.Context(), config{ordersFile: writeFile(t, text)}, io.Discard), want)
	}
	require.ErrorIs(t, run(t.Context(), config{ordersFile: filepath.Join(t.TempDir(), "none")}, io.Discard), os.ErrNotExist)
}
