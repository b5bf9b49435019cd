-- One step of a sweep. ARGV: the time before which entries go, and '1' if a new
-- sweep may begin. Returns 'done', or 'began' or 'went on' if it should be
-- called again. A repeat only takes a further step.
--
-- Lua rounds times above 2^53, which never makes a later one seem earlier.
local STEP = 256 -- buckets
local before = tonumber(ARGV[1])

needPrimary()
local s = readState()
if not s then
  redis.call('UNLINK', key)
  return 'done'
end
if s.fields == 1 then return 'done' end
if s.latest < before then
  redis.call('UNLINK', key)
  writeState(emptyState(s.mark))
  return 'done'
end

local outcome = 'went on'
if s.cursor == '' then
  if ARGV[2] ~= '1' or before < s.due then return 'done' end
  s.cursor, s.nextDue, outcome = '0', math.huge, 'began'
end

-- After a failover the cursor means another place. What the sweep then misses
-- goes with the next.
local cursor, page = unpack(redis.call('HSCAN', key, s.cursor, 'COUNT', STEP))
local read, nextDue, trimmed, emptied = struct.unpack, s.nextDue, {}, {}
for i = 1, #page, 2 do
  local field, bucket = page[i], page[i + 1]
  if field ~= 'state' then
    local keep = 1
    for at = 1, #bucket, ENTRY do
      local time, grace = read('>i8I4', bucket, at + REST + 8)
      if time < before and at == keep then
        keep = at + ENTRY
      elseif time + grace < nextDue then
        nextDue = time + grace
      end
    end
    if keep > #bucket then
      emptied[#emptied + 1] = field
    elseif keep > 1 then
      trimmed[#trimmed + 1] = field
      trimmed[#trimmed + 1] = string.sub(bucket, keep)
    end
  end
end
-- A small hash comes whole, however large the server's settings let that be.
for first = 1, #trimmed, CHUNK do
  redis.call('HSET', key, unpack(trimmed, first, math.min(first + CHUNK - 1, #trimmed)))
end
for first = 1, #emptied, CHUNK do
  s.fields = s.fields - redis.call('HDEL', key, unpack(emptied, first, math.min(first + CHUNK - 1, #emptied)))
end
s.cursor, s.nextDue = cursor, nextDue
if cursor == '0' then s.cursor, s.due = '', nextDue end
writeState(s)
return outcome
