-- The start of every limiter's script: its algorithm's file and then batch.lua follow.
-- Times are microseconds on Redis's clock. The sums here must match src/limit/algorithm exactly.
--
-- An algorithm defines, over the variables below:
--   advance()          brings the state up to `now`
--   add(n)             records n more, and returns a stamp that `remove` takes
--   remove(stamp, n)   undoes an `add`
--   time_until(level)  how long until `count` has fallen to `level`
-- and may define `hold(granted, want)`, which returns the tokens leased, and `one_by_one`.

local pack, unpack_struct, sub = struct.pack, struct.unpack, string.sub
local floor, ceil, min, max = math.floor, math.ceil, math.min, math.max

local now = tonumber(ARGV[1])
if not now then
  local clock = redis.call('TIME')
  now = clock[1] * 1e6 + clock[2]
end
local node = tonumber(ARGV[2])

-- The limit: its capacity and two numbers of the algorithm's own. `keep` is what this node still holds.
local capacity, first, second, keep
-- The stored state: how much is used, a time, and packed records of the algorithm's own.
local count, time, tail
-- How long a key outlives its count.
local spare_ms = 1000

local advance, add, remove, time_until, hold, one_by_one

local function left()
  return max(0, floor(capacity - count + 1e-9))
end

-- Takes this node's record, and those that have lapsed, out of a tail of (node, amount, expiry) records.
-- Returns what the other nodes hold, and how many they are.
local function other_holders()
  local held, holders, kept = 0, 0, ''
  for at = 1, #tail, 24 do
    local holder, amount, expiry = unpack_struct('<ddd', tail, at)
    if holder ~= node and expiry > now then
      held, holders, kept = held + amount, holders + 1, kept .. sub(tail, at, at + 23)
    end
  end
  tail = kept
  return held, holders
end
