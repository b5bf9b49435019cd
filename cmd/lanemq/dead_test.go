package main

import (
	"encoding/json"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
)

func TestDeadMessagesAreSelectedAlikeByEachCommand(t *testing.T) {
	o := newOperator(t)
	o.kill("card declined", keyed("A", "x", "p0"), keyed("A", "y", "p1"), keyed("B", "", "p2"), keyed("", "", "p3"), keyed("C", "", "p4"))
	require.NotContains(t, o.prints("dead list t --group g"), "p1")
	require.Regexp(t, `^AT KEY SUB-KEY ATTEMPTS DEAD FOR LAST ERROR PAYLOAD\n0:1 A y 1 \S+ card declined p1\n$`,
		o.prints("dead list t --group g --key A --sub-key y --payloads"))
	require.Regexp(t, `^AT .*\n0:2 B .*\n0:3 .*\n$`, o.prints("dead list t --group g --at 0:3,0:2"))
	o.says("group g has 5 dead messages, and none matches", "dead list t --group g --key A --at 0:2")

	o.says("1 message redriven", "dead redrive t --group g --key A --sub-key y")
	require.Equal(t, "p1\n", o.prints("consume t --group g --count 1"))
	o.says("2 messages dropped, of the 3 that --at names", "dead drop t --group g --at 0:2,0:3 --at 0:99")
	o.says("2 messages redriven", "dead redrive t --group g --all")
	require.ElementsMatch(t, []string{"p0", "p4"}, strings.Fields(o.prints("consume t --group g --count 2")))
	o.says("0 messages dropped", "dead drop t --group g --all")
	o.says("group g has no dead messages", "dead list t --group g --json")
}

func TestDeadMessagesAreInertAndLoseNoByteInJSON(t *testing.T) {
	o := newOperator(t)
	binary := keyed("B", "", "\xff\x9b\x00")
	binary.Metadata = map[string]string{"type": awkward, "raw": "\xfe"}
	o.kill(awkward, keyed(awkward, awkward, awkward+"\U000e0001"), binary)
	table := o.prints("dead list t --group g --payloads")
	requireInert(t, table)
	require.Equal(t, 3, strings.Count(table, "\n"))
	require.Contains(t, table, `\xff\x9b\x00`)

	lines := o.run("dead list t --group g --json").succeeds(t)
	requireInert(t, lines)
	var first, second deadJSON
	decoder := json.NewDecoder(strings.NewReader(lines))
	require.NoError(t, decoder.Decode(&first))
	require.NoError(t, decoder.Decode(&second))
	require.Equal(t, []string{"0:0", awkward, awkward, awkward + "\U000e0001"}, []string{first.At, first.Key, first.SubKey, *first.Payload})
	require.Nil(t, second.Payload)
	require.Equal(t, binary.Payload, second.PayloadBase64)
	require.Equal(t, map[string]string{"type": awkward}, second.Metadata)
	require.Equal(t, map[string][]byte{"cmF3": {0xfe}}, second.MetadataBase64)
}

func TestALongListOfDeadMessagesIsWhole(t *testing.T) {
	o := newOperator(t)
	many := make([]lanemq.Message, deadPageRows+10)
	for i := range many {
		many[i] = keyed(strconv.Itoa(i), "", "p")
	}
	o.kill("no", many...)
	rows := strings.Split(o.prints("dead list t --group g"), "\n")
	require.Len(t, rows, 1+len(many)+1)
	for i := range many {
		require.Equal(t, "0:"+strconv.Itoa(i), strings.Fields(rows[1+i])[0])
	}
}
