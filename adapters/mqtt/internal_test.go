package mqtt

import (
	"bufio"
	"bytes"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestGenerationsCountEachPacketID(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		ids := []uint16{1, 2, 3, 4, 5, 900, 65534, 65535}
		var g generations
		want := map[uint16]uint32{}
		for _, id := range rapid.SliceOf(rapid.SampledFrom(ids)).Draw(t, "ids") {
			g.advance(id)
			want[id]++
			for _, id := range append(ids, 6, 899, 901) {
				require.Equal(t, want[id], g.of(uint32(id)))
			}
		}
	})
	var g generations
	for i := range 3*65535 + 100 {
		g.advance(uint16(i%65535 + 1))
	}
	require.Equal(t, generations{{1, 4}, {101, 3}}, g)
}

func TestFiltersMatchAsTheSpecificationSays(t *testing.T) {
	for filter, want := range map[string][]string{
		"#":     {"a", "a/", "a/b", "a/b/c", "/a"},
		"+":     {"a"},
		"+/+":   {"a/", "a/b", "/a"},
		"a/#":   {"a", "a/", "a/b", "a/b/c"},
		"a/+":   {"a/", "a/b"},
		"a/+/#": {"a/", "a/b", "a/b/c"},
		"$s/#":  {"$s/b"},
	} {
		topics := []string{"a", "a/", "a/b", "a/b/c", "/a", "$s/b"}
		require.Equal(t, want, slices.DeleteFunc(topics, func(topic string) bool { return !covers(filter, topic) }), filter)
	}
}

func TestASubscriptionReadsEveryTopicThatHasItsMessages(t *testing.T) {
	path := func(levels ...string) *rapid.Generator[string] {
		return rapid.Map(rapid.SliceOfN(rapid.SampledFrom(levels), 1, 3), func(path []string) string { return strings.Join(path, "/") })
	}
	filters := path("a", "$b", "+", "#").Filter(validFilter)
	rapid.Check(t, func(t *rapid.T) {
		table, filter := routes{{filters.Draw(t, "first"), "first"}, {filters.Draw(t, "second"), "second"}}, filters.Draw(t, "filter")
		for _, topic := range rapid.SliceOfN(path("a", "$b", "c"), 20, 20).Draw(t, "topics") {
			if covers(filter, topic) {
				require.Contains(t, table.topicsOf(filter), table.topicOf(topic), topic)
			}
		}
	})
	table := routes{{"orders/#", "orders"}}
	require.Equal(t, []string{"orders"}, table.topicsOf("orders/+"))
	require.Equal(t, []string{"mqtt"}, table.topicsOf("news/#"))
}

func TestAnIntersectionMatchesWhatBothFiltersDo(t *testing.T) {
	paths := func(levels ...string) (all []string) {
		for _, a := range levels {
			all = append(all, a)
			for _, b := range levels {
				all = append(all, a+"/"+b)
				for _, c := range levels {
					all = append(all, a+"/"+b+"/"+c)
				}
			}
		}
		return slices.DeleteFunc(all, func(path string) bool { return !validFilter(path) })
	}
	filters, topics := paths("a", "$b", "", "+", "#"), paths("a", "$b", "", "c")
	for _, a := range filters {
		for _, b := range filters {
			both := intersect(a, b)
			if both != "" && (!validFilter(both) || !covers(a, both) || !covers(b, both)) {
				t.Fatalf("%q and %q give %q, which the broker would refuse", a, b, both)
			}
			for _, topic := range topics {
				if (both != "" && covers(both, topic)) != (covers(a, topic) && covers(b, topic)) {
					t.Fatalf("%q and %q give %q, which is wrong for %q", a, b, both, topic)
				}
			}
		}
	}
}

func FuzzDecode(f *testing.F) {
	f.Add([]byte("\x10\x14\x00\x04MQTT\x05\x06\x00\x00\x00\x00\x00\x00\x00\x01t\x00\x01x"))
	f.Add([]byte("\x32\x0c\x00\x01t\x00\x01\x06\x26\x00\x01a\x00\x00"))
	f.Add([]byte("\x82\x09\x00\x01\x02\x0b\x01\x00\x01#\x01"))
	f.Fuzz(func(t *testing.T, raw []byte) {
		frame, err := readFrame(bufio.NewReader(bytes.NewReader(raw)), maxPacketBytes)
		for level := byte(mqtt311); err == nil && level <= mqtt5; level++ {
			if packet, err := frame.decode(level); err != nil {
				require.ErrorAs(t, err, new(*reason))
			} else {
				require.NotNil(t, packet)
			}
		}
	})
}
