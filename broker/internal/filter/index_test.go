package filter_test

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq/broker/internal/filter"
	"github.com/lanemq/lanemq/internal/wire"
)

func TestMQTTFilterMatchesByLevels(t *testing.T) {
	for source, want := range map[string]struct{ in, out []string }{
		"a/#":    {[]string{"a", "a/", "a/b/c"}, []string{"ab", "b/a"}},
		"a/+":    {[]string{"a/", "a/b"}, []string{"a", "a/b/c"}},
		"+/+":    {[]string{"/a", "a/b"}, []string{"a", "$SYS/a"}},
		"#":      {[]string{"a", "/", "a/$b"}, []string{"$SYS", "$SYS/a"}},
		"$SYS/#": {[]string{"$SYS/a"}, []string{"SYS/a"}},
		"a*/b":   {[]string{"a*/b"}, []string{"ab/b"}},
	} {
		f, err := filter.Compile(&wire.Filter{Mqtt: source})
		require.Nil(t, err)
		for _, key := range want.in {
			assert.True(t, f.MatchKey([]byte(key)) && strings.HasPrefix(key, f.Prefix()), "%s on %s", source, key)
		}
		for _, key := range want.out {
			assert.False(t, f.MatchKey([]byte(key)), "%s on %s", source, key)
		}
	}
	for _, source := range []string{"a#", "a/#/b", "a+/b", "##"} {
		_, err := filter.Compile(&wire.Filter{Mqtt: source})
		assert.Contains(t, err.GetReason(), "whole level", source)
	}
}

func TestIndexFindsWhatEachFilterWould(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	path := func(levels ...string) string {
		picked := make([]string, 1+random.IntN(3))
		for i := range picked {
			picked[i] = levels[random.IntN(len(levels))]
		}
		return strings.Join(picked, "/")
	}
	var index filter.Index[int]
	added := map[int]*filter.Filter{}
	for range 5000 {
		owner := random.IntN(40)
		source := []*wire.Filter{{}, {Mqtt: path("a", "b", "", "$c", "+", "#")}, {KeyPattern: path("a", "b", "*")}}[random.IntN(3)]
		if f, ok := added[owner]; ok {
			index.Remove(f, owner)
			delete(added, owner)
		} else if f, err := filter.Compile(source); err == nil {
			index.Add(f, owner)
			added[owner] = f
		}
		m := message(path("a", "b", "", "$c", "+", "#"), nil)
		var got, want []int
		index.Match(m, func(owner int) { got = append(got, owner) })
		for owner, f := range added {
			if f.Match(m) {
				want = append(want, owner)
			}
		}
		require.ElementsMatch(t, want, got, "key %s", m.Key)
		require.Equal(t, len(added), index.Len())
	}
}
