package main

import (
	"encoding/json"
	"strings"
	"testing"
	"unicode"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq/internal/wire"
)

func readsBack[T ~int | ~int64, P interface {
	*T
	pflag.Value
}](t *testing.T, text string) {
	var first, second T
	if P(&first).Set(text) == nil {
		require.Positive(t, int64(first))
		require.NoError(t, P(&second).Set(P(&first).String()), "%T %q is shown as %q", first, text, P(&first).String())
		require.Equal(t, first, second)
	}
}

func FuzzADurationOrSizeIsShownAsItCanBeTyped(f *testing.F) {
	for _, seed := range []string{"30d", "1h30m", "1.5ms", "1572864h", "10 gib", "8388608TiB", "1024", "-1"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		readsBack[period](t, text)
		readsBack[span](t, text)
		readsBack[size](t, text)
		readsBack[amount](t, text)
		readsBack[count](t, text)
	})
}

func FuzzALocationIsShownAsItCanBeTyped(f *testing.F) {
	f.Add("0:1204, 255:18446744073709551615")
	f.Fuzz(func(t *testing.T, text string) {
		first, second := locations{}, locations{}
		if first.Set(text) == nil {
			for at := range first {
				require.NoError(t, second.Set(showLocation(at)))
			}
			require.Equal(t, first, second)
		}
	})
}

func FuzzASettingsFileIsRefusedOrNamesEachThingOnce(f *testing.F) {
	f.Add("domains:\n  shop: &s\n    ttl: 1h\n    tiers: {dev: {topics: {orders: {partitions: 2}}}}\ntopics:\n  a:\n")
	f.Add("topics:\n  a: &a {retention: 2d}\n  b: {<<: [*a, *a]}\n---\nroutes:\n  r: {from: a, to: b}\n")
	f.Add("topics: &t {<<: *t}\n")
	f.Add("topics: {a: , lane://default/a: }\n")
	f.Fuzz(func(t *testing.T, text string) {
		m, err := readManifest(strings.NewReader(text))
		if err != nil {
			return
		}
		names := map[string]bool{}
		for _, d := range m.domains {
			require.Nil(t, wire.CheckDomain(d.name))
			names[d.name] = true
		}
		for _, topic := range m.topics {
			full, refusal := wire.FullTopic(topic.name)
			require.Nil(t, refusal)
			require.LessOrEqual(t, topic.partitions, wire.MaxPartitions)
			names[full] = true
		}
		require.Len(t, names, len(m.domains)+len(m.topics))
		require.Positive(t, len(names)+len(m.routes))
	})
}

// The file is only read. Applying it could open other files.
func FuzzAConfigFileIsRefusedOrSetsOnlyKnownFlags(f *testing.F) {
	f.Add("addr: [127.0.0.1:1]\nserve:\n  data: folder\n  <<: {retention: 2d}\n")
	f.Add("group: &g {group: *g}\n")
	root := rootCommand()
	f.Fuzz(func(t *testing.T, text string) {
		c := configFile{values: map[configKey]entry{}}
		documents, err := readDocuments(strings.NewReader(text))
		for i := 0; i < len(documents) && err == nil; i++ {
			err = c.read(root, documents[i])
		}
		require.LessOrEqual(t, c.entries, maxEntries+1)
		for key := range c.values {
			require.True(t, flagsUnder(key.section)[key.flag])
		}
	})
}

func FuzzPrintedJSONMeansTheSameWithoutControls(f *testing.F) {
	f.Add("\x7f\u009b[2J \U000e0001 🛒")
	f.Fuzz(func(t *testing.T, text string) {
		compact, err := json.Marshal(text)
		require.NoError(t, err)
		inert := string(inertJSON(compact))
		require.JSONEq(t, string(compact), inert)
		require.False(t, strings.ContainsFunc(inert, unicode.IsControl))
	})
}
