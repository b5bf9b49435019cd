-- ARGV: buckets, each with its new entries; the marks from and to;
-- the entries' latest time and their earliest deadline.
-- Returns the mark. A repeat finds it moved, and changes nothing.
local request, from, to, latest, due = unpack(ARGV)

local s = readState()
if not s then
  s = emptyState(ZERO)
  if from == ZERO and redis.call('EXISTS', key) == 1 then redis.call('UNLINK', key) end
end
if s.mark ~= from then return s.mark end

local at, names, entries, buckets = 1
while at <= #request do
  names, entries, buckets, at = readChunk(request, at)
  local changes = {}
  for i = 1, #buckets do
    local old, new = buckets[i], entries[i]
    changes[2 * i - 1] = names[i]
    changes[2 * i] = old and old .. new or new
  end
  s.fields = s.fields + redis.call('HSET', key, unpack(changes))
end
if #request > 0 then
  s.latest = math.max(s.latest, tonumber(latest))
  s.due, s.nextDue = math.min(s.due, tonumber(due)), math.min(s.nextDue, tonumber(due))
end
s.mark = to
writeState(s)
return to
