-- ARGV: n buckets, then for each the rests of the IDs that are wanted from it.
-- Returns the mark, then the bucket and the entry of each ID that is found.
needPrimary()
local s = readState()
if not s then return ZERO end

local argv, find, sub = ARGV, string.find, string.sub
local n, found = #argv / 2, {s.mark}
for first = 1, n, CHUNK do
  local buckets = redis.call('HMGET', key, unpack(argv, first, math.min(first + CHUNK - 1, n)))
  for i = 1, #buckets do
    local bucket = buckets[i]
    if bucket then
      local rests = argv[n + first + i - 1]
      for r = 1, #rests, REST do
        local rest = #rests == REST and rests or sub(rests, r, r + REST - 1)
        local at, last = find(bucket, rest, 1, true), nil
        while at do
          if at % ENTRY == 1 then last = at end
          at = find(bucket, rest, at + 1, true)
        end
        if last then
          found[#found + 1] = argv[first + i - 1] .. sub(bucket, last, last + ENTRY - 1)
        end
      end
    end
  end
end
return table.concat(found)
