-- This comes before each of the other scripts. The layout is explained in ids.go.
local key = KEYS[1]
local ENTRY, REST = 32, 12
local ZERO = string.rep('\0', 16)
-- A call with more fields than this might overflow Lua's stack.
local CHUNK = 1024

-- fields: how many the hash has, this one among them.
-- latest: the time of the newest entry. due: the earliest deadline of any.
-- cursor: how far a sweep has got, or '' if none is under way.
-- nextDue: due, for what that sweep has kept and what has been added since it began.
local STATE = '>c16dddds'

local function emptyState(mark)
  return {mark = mark, fields = 1, latest = -math.huge, due = math.huge, nextDue = math.huge, cursor = ''}
end

-- readState returns nil unless the hash is whole.
local function readState()
  local packed = redis.call('HGET', key, 'state')
  if not packed then return nil end
  local s = {}
  s.mark, s.fields, s.latest, s.due, s.nextDue, s.cursor = struct.unpack(STATE, packed)
  if s.fields ~= redis.call('HLEN', key) then return nil end
  return s
end

local function writeState(s)
  redis.call('HSET', key, 'state', struct.pack(STATE, s.mark, s.fields, s.latest, s.due, s.nextDue, s.cursor))
end

-- readChunk takes the next buckets from what byBucket has made. It returns their
-- names, their data, what the hash has in them, and where to go on.
local function readChunk(request, at)
  local read, size, names, data = struct.unpack, #request, {}, {}
  for i = 1, CHUNK do
    names[i], data[i], at = read('>c3I4c0', request, at)
    if at > size then break end
  end
  return names, data, redis.call('HMGET', key, unpack(names)), at
end

-- A write that changes nothing: a replica refuses it. After it, Redis also lets
-- a script write although memory is full.
local function needPrimary()
  redis.call('HDEL', key, '')
end

