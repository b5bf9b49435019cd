package redisguard

import (
	"context"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/lanemq/lanemq/dedup"
)

// An entry is a hash with an expiry. It has the field "owner", and "result" once
// it is done. go-redis sends a command again when its reply is lost, so a script
// that finds its own owner gives the answer that it gave before.
const readEntry = `local owner, result = unpack(redis.call('HMGET', KEYS[1], 'owner', 'result'))
`

var (
	// It checks the policy again, which a failover or an operator may have changed.
	claimScript = redis.NewScript(readEntry + `
if result then
	if redis.call('PTTL', KEYS[1]) < tonumber(ARGV[3]) then redis.call('PEXPIRE', KEYS[1], ARGV[3]) end
	return {'done', result}
end
if owner and owner ~= ARGV[1] then return {'busy', ''} end
local info = redis.pcall('INFO', 'memory')
local policy = type(info) == 'string' and string.match(info, 'maxmemory_policy:(%S+)')
if policy and policy ~= 'noeviction' then return {'evicting', policy} end
redis.call('HSET', KEYS[1], 'owner', ARGV[1])
redis.call('PEXPIRE', KEYS[1], ARGV[2])
return {'granted', ''}`)

	renewScript = redis.NewScript(readEntry + `
if result or owner ~= ARGV[1] then return 0 end
return redis.call('PEXPIRE', KEYS[1], ARGV[2])`)

	// A full Redis refuses only a script's first write, and never one that frees
	// memory. So HDEL lets an effect that has happened be recorded all the same.
	completeScript = redis.NewScript(readEntry + `
if owner and owner ~= ARGV[1] then return 0 end
redis.call('HDEL', KEYS[1], 'result')
redis.call('HSET', KEYS[1], 'owner', ARGV[1], 'result', ARGV[3])
redis.call('PEXPIRE', KEYS[1], ARGV[2])
return 1`)

	releaseScript = redis.NewScript(readEntry + `
if result or owner ~= ARGV[1] then return 0 end
return redis.call('DEL', KEYS[1])`)
)

// store implements [dedup.GuardStore].
type store struct {
	client redis.UniversalClient
	prefix string
}

func (s store) Claim(ctx context.Context, c dedup.Claim) (dedup.ClaimState, []byte, error) {
	reply, err := claimScript.Run(ctx, s.client, s.keys(c), c.Owner, millis(c.Lease), millis(c.Keep)).StringSlice()
	if err != nil {
		return dedup.ClaimBusy, nil, err
	}
	if len(reply) == 2 {
		switch reply[0] {
		case "busy":
			return dedup.ClaimBusy, nil, nil
		case "granted":
			return dedup.ClaimGranted, nil, nil
		case "done":
			return dedup.ClaimDone, []byte(reply[1]), nil
		case "evicting":
			return dedup.ClaimBusy, nil, evicting(reply[1])
		}
	}
	return dedup.ClaimBusy, nil, fmt.Errorf("redisguard: a claim was answered with %.64q", reply)
}

func (s store) Renew(ctx context.Context, c dedup.Claim) (bool, error) {
	return renewScript.Run(ctx, s.client, s.keys(c), c.Owner, millis(c.Lease)).Bool()
}

func (s store) Complete(ctx context.Context, c dedup.Claim, result []byte) (bool, error) {
	return completeScript.Run(ctx, s.client, s.keys(c), c.Owner, millis(c.Keep), result).Bool()
}

func (s store) Release(ctx context.Context, c dedup.Claim) error {
	return releaseScript.Run(ctx, s.client, s.keys(c), c.Owner).Err()
}

func (s store) keys(c dedup.Claim) []string { return []string{s.prefix + c.Key} }

// millis rounds up, so that nothing expires early.
func millis(d time.Duration) int64 { return d.Milliseconds() + 1 }
