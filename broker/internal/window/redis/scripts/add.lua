-- ARGV: n buckets, then for each its new entries, then the marks from and to,
-- the entries' latest time and their earliest deadline.
-- Returns the mark. A repeat finds it moved, and changes nothing.
local argv = ARGV
local n = (#argv - 4) / 2
local from, to, latest, due = unpack(argv, 2 * n + 1)

local s = readState()
if not s then
  s = emptyState(ZERO)
  if from == ZERO and redis.call('EXISTS', key) == 1 then redis.call('UNLINK', key) end
end
if s.mark ~= from then return s.mark end

for first = 1, n, CHUNK do
  local buckets = redis.call('HMGET', key, unpack(argv, first, math.min(first + CHUNK - 1, n)))
  local changes = {}
  for i = 1, #buckets do
    local old, new = buckets[i], argv[n + first + i - 1]
    changes[2 * i - 1] = argv[first + i - 1]
    changes[2 * i] = old and old .. new or new
  end
  s.fields = s.fields + redis.call('HSET', key, unpack(changes))
end
if n > 0 then
  s.latest = math.max(s.latest, tonumber(latest))
  s.due, s.nextDue = math.min(s.due, tonumber(due)), math.min(s.nextDue, tonumber(due))
end
s.mark = to
writeState(s)
return to
