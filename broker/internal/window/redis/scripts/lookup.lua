-- ARGV: buckets, each with the rests of the IDs that are wanted from it.
-- Returns the mark, then the bucket and the entry of each ID that is found.
needPrimary()
local s = readState()
if not s then return ZERO end

local find, sub = string.find, string.sub
local found, from, names, wanted, buckets = {s.mark}, 1
while from <= #ARGV[1] do
  names, wanted, buckets, from = readChunk(ARGV[1], from)
  for i = 1, #buckets do
    local bucket = buckets[i]
    if bucket then
      local rests = wanted[i]
      for r = 1, #rests, REST do
        local rest = #rests == REST and rests or sub(rests, r, r + REST - 1)
        local at, last = find(bucket, rest, 1, true), nil
        while at do
          if at % ENTRY == 1 then last = at end
          at = find(bucket, rest, at + 1, true)
        end
        if last then
          found[#found + 1] = names[i] .. sub(bucket, last, last + ENTRY - 1)
        end
      end
    end
  end
end
return table.concat(found)
