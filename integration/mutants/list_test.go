package mutants

const simulation, simulationTest = "./broker/internal/sim", "TestTheGuaranteesHold"

var mutants = []mutant{
	{
		name:  "ack before the write is durable",
		edits: []edit{{"broker/internal/partition/write.go", "\treturn p.writes.wanted\n}\n\n// whenDurable", "\treturn false\n}\n\n// whenDurable"}},
		pkg:   simulation, test: simulationTest,
	},
	{
		name:  "dedup index before append",
		edits: []edit{{"broker/internal/partition/dedupindex.go", "min(d.durable, from+window.MaxIDs)", "min(d.count(), from+window.MaxIDs)"}},
		pkg:   simulation, test: simulationTest,
	},
	{
		name:  "a nack that keeps its run",
		edits: []edit{{"broker/internal/partition/failure.go", "\tg.lanes.Fail(run)\n", ""}},
		pkg:   simulation, test: simulationTest,
	},
	{
		name:  "a half delivered undecided",
		edits: []edit{{"broker/internal/partition/feed.go", "hold = ordering.Undecided", "hold = ordering.NoHold"}},
		pkg:   simulation, test: simulationTest,
	},
	{
		name:  "a barrier ignored",
		edits: []edit{{"ordering/key.go", "k.barrierReady = k.ahead == 0 && ", "k.barrierReady = "}},
		pkg:   simulation, test: simulationTest,
	},
	{
		name:  "a resend stored again",
		edits: []edit{{"broker/internal/partition/producer.go", "case known != nil && sequence == known.GetSequence():", "case known != nil && sequence == 0:"}},
		pkg:   simulation, test: simulationTest,
	},
	{
		name:  "a dedup store that is behind is trusted",
		edits: []edit{{"broker/internal/partition/dedup.go", "s.err == nil && !p.Covers(l.Mark)", "s.err == nil && false"}},
		pkg:   simulation, test: simulationTest,
	},
	{
		name:  "a new primary does not wait for its consumers",
		edits: []edit{{"broker/internal/partition/consumer.go", "return g.awaited == 0 && !g.GetPaused()", "return !g.GetPaused()"}},
		pkg:   simulation, test: simulationTest,
	},
	{
		name:  "retention deletes unconfirmed messages",
		edits: []edit{{"broker/internal/partition/retention.go", "if len(s.owed) == 0 && s.undecided == 0", "if s.undecided == 0"}},
		pkg:   simulation, test: simulationTest,
	},
	{
		name:  "a hot key goes first",
		edits: []edit{{"ordering/turns.go", "rank := uint8(min(k.runs, ranks-1))", "rank := uint8(max(ranks-1-k.length, 0))"}},
		pkg:   simulation, test: simulationTest,
	},
	{
		name:  "an undecided half blocks every key",
		edits: []edit{{"broker/internal/partition/consumer.go", "for canSend && c.hasRoom()", "for canSend && len(p.undecided) == 0 && c.hasRoom()"}},
		pkg:   simulation, test: simulationTest,
	},
	{
		name:  "ack before the sync",
		edits: []edit{{"broker/internal/store/pebble/pebble.go", "how := pebble.Sync", "how := pebble.NoSync"}},
		pkg:   "./broker", test: "TestAPowerCutAtAnyWriteLosesNothingThatWasAcked",
	},
	{
		name: "the fence reads the epoch without a lock",
		edits: []edit{
			{"broker/internal/store/postgres/write.go", "AND epoch = $2 FOR NO KEY UPDATE", "AND epoch = $2"},
			{"broker/internal/store/postgres/write.go", "AND epoch = w.epoch FOR NO KEY UPDATE", "AND epoch = w.epoch"},
		},
		pkg: "./broker/internal/store/postgres", test: "TestAClaimAndAnUncommittedAppend",
	},
	{
		name:  "Pebble has no fence",
		edits: []edit{{"broker/internal/store/pebble/pebble.go", "epoch != w.Epoch || ", ""}},
		pkg:   "./broker/internal/store/pebble", test: "TestConformance",
	},
	{
		name:  "a cancelled wait for the standby counts as durable",
		edits: []edit{{"broker/internal/pgpool/conn.go", "c.warning = n\n", "c.warning = nil\n"}},
		pkg:   "./broker/internal/store/postgres", test: "TestACancelledWaitForTheStandbyIsAnError",
	},
	{
		name:  "an unknown commit rolls its halves back",
		edits: []edit{{"txn/run.go", "verdict = lanemq.VerdictUnknown", "verdict = lanemq.VerdictRollback"}},
		pkg:   "./txn", test: "TestUnknownCommitIsLeftToTheCheckBack",
	},
	{
		name:  "a refused commit commits its halves",
		edits: []edit{{"txn/run.go", "ErrRolledBack):\n\t\tverdict = lanemq.VerdictRollback", "ErrRolledBack):\n\t\tverdict = lanemq.VerdictCommit"}},
		pkg:   "./txn", test: "TestRefusedCommitRollsTheHalvesBack",
	},
	{
		name:  "the relay's cursor skips late commits",
		edits: []edit{{"outbox/scan.go", "FROM late o WHERE position", "FROM late o WHERE false AND position"}},
		pkg:   "./outbox", test: "TestALateCommitInABacklogKeepsItsOrder",
	},
	{
		name:  "the inbox forgets",
		edits: []edit{{"dedup/inbox.go", "return repeats == 0, nil", "return true, nil"}},
		pkg:   "./dedup", test: "TestLostAnswerToTheCommitIsNotConfirmedAndNotRepeated",
	},
}
