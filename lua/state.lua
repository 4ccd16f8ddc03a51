-- The start of every limiter's script: its algorithm's file and then batch.lua follow.
-- Times are microseconds on Redis's clock. The sums here must match src/limit/algorithm exactly.
--
-- A key holds three little-endian doubles, `born`, `count` and `time`, and then a tail of the algorithm's own.
-- Gateways of every release read and write that, so it may only be extended in ways that they pass over.
--
-- An algorithm defines, over the variables below:
--   advance()          brings the state up to `now`
--   add(n)             records n more, and returns a stamp that `remove` takes
--   remove(stamp, n)   undoes an `add`
--   time_until(level)  how long until `count` has fallen to `level`
-- and may define:
--   restore(ends, n, is_inherited)      records n that were taken earlier and count until `ends`; by default as `add`
--   in_use()           all that is in use, where `count` is not
--   leasable(held)     the most that all nodes together may lease, when they hold `held`
--   hold(granted)      runs last
--   lifetime()         how long the key matters, where that is not until `count` is 0. A node that saw a count
--                      before a refund would take an expired key for a lost one, and restore that count
--   note_inherited(n), inherited()      keep what was restored after a loss apart from what came since. Each node
--                                       reports the count that it last saw, and one of those must be restored once
--   disinherit(n)      takes n off what is inherited, and off the count. Without it the highest report is restored
--   note_payment(n), paid_since(time)   keep debts that were paid apart from what a node saw before that
--   note_refund(), refunded_since(time) tell a count that has fallen from one that was lost
--   carry(total)       adds what it has not yet been given of `total`
-- It sets `one_by_one` if each request needs its own stamp, and `needs_log` if a total is too little to restore it.

local pack, unpack_struct, sub = struct.pack, struct.unpack, string.sub
local floor, ceil, min, max = math.floor, math.ceil, math.min, math.max

local now = tonumber(ARGV[1])
if not now then
  local clock = redis.call('TIME')
  now = clock[1] * 1e6 + clock[2]
end
local node = unpack_struct('<d', ARGV[2])

-- The limit: its capacity and two numbers of the algorithm's own. `still_held` is what this node still holds.
local capacity, first, second, still_held
local count, time, tail

local advance, add, remove, time_until, in_use, leasable, hold, lifetime, note_payment, paid_since
local note_inherited, inherited, disinherit, note_refund, refunded_since, carry
local one_by_one, needs_log

local function restore(_, amount)
  add(amount)
end

local function left()
  return max(0, floor(capacity - count + 1e-9))
end

-- The number of the note that keeps what is inherited.
local INHERITED = 0.25

-- A note is a receipt under a number that no node has. Returns its amount and its expiry.
local function read_note(number)
  for at = 1, #tail, 24 do
    local holder, amount, expiry = unpack_struct('<ddd', tail, at)
    if holder == number then return amount, -expiry, at end
  end
  return 0, 0
end

local function write_note(number, amount, expiry)
  local _, _, at = read_note(number)
  if at then tail = sub(tail, 1, at - 1) .. sub(tail, at + 24) end
  tail = tail .. pack('<ddd', number, amount, -expiry)
end

-- For a tail of (node, amount, expiry) records. A negative expiry marks a receipt, which holds nothing.
-- Takes out this node's holding and all that has lapsed. Returns what the other nodes hold, how many they are,
-- and this node's record.
local function other_holders()
  local held, holders, kept, own = 0, 0, '', ''
  for at = 1, #tail, 24 do
    local holder, amount, expiry = unpack_struct('<ddd', tail, at)
    if expiry > now and holder == node then
      own = sub(tail, at, at + 23)
    elseif expiry > now and holder >= 0 then
      held = held + amount
      holders = holders + 1
      kept = kept .. sub(tail, at, at + 23)
    elseif expiry > now or -expiry > now then
      kept = kept .. sub(tail, at, at + 23)
    end
  end
  tail = kept
  return held, holders, own
end
