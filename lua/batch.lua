-- The end of every limiter's script: decides for each key in turn. src/limit/shared/query.rs says what the fields mean.
--
-- KEYS     one for each query
-- ARGV[1]  the time, or nothing for Redis's own
-- ARGV[2]  little-endian doubles: the calling node, when it stops waiting or 0, and then for each key:
--            action, capacity, first, second, requested, lease_wanted, still_held, seen, seen_at, seen_until,
--            seen_version, the number of returns, and 1 if a recovery follows;
--            the recovery: is_doubted, leased_to_others, paid_total, the number of marks seen, the number owed,
--            and those marks;
--            then the returns. A mark is a stamp and an amount.
-- Returns  doubles: the time, then for each key:
--            granted, leased, left, in use, leased to others, time until one more is left, time until all is,
--            the version, the number of stamps, and the stamps; that of a lease is the last
--
-- state.lua declares a key's variables: `capacity`, `first` and `second` are its limit's parameters, and `count`,
-- `time` and `tail` what is stored. The algorithm's file, which comes between, defines `left`, `add` and the rest.
--
-- For each key it restores what Redis has lost, charges the node's debt, takes back the returns, grants what is
-- requested, and leases from what is left. src/limit/shared/mod.rs follows a leased token through this.

-- Any other action takes.
local LOOK = 1
local RESET = 2
local REFUND = 3
local CARRY = 4
local LOG_NEEDED = -1
-- How long a node is listed as a holder. It gives its lease back half a second sooner.
local HOLDER_TTL = 5e6
local MAX_RECEIPT_TTL = 3600e6
-- How long a key outlives its count.
local SPARE_MS = 1000
-- How long a reset waits at least for the nodes that have not heard of it.
local RESET_MS = 10000
-- A version is the time of a reply, with its last 8 bits taken from the key's birth. Those tell the key's lives apart.
local LIVES = 256
-- The number of the note that has the version of what is inherited.
local INHERITED_VERSION = 0.125

-- After a freeze, the node has long since decided these requests by itself.
local batch = ARGV[2]
local deadline, at = unpack_struct('<d', batch, 9)
if deadline > 0 and now > deadline then return redis.error_reply('LATE the call arrived after its timeout') end

-- Reads `number` marks, newest first, and restores up to `maximum` of them. Returns what remains of `maximum`.
local function restore_marks(number, maximum, is_inherited)
  for _ = 1, number do
    local ends, amount
    ends, amount, at = unpack_struct('<dd', batch, at)
    amount = min(amount, maximum)
    if amount > 0 then restore(ends, amount, is_inherited) end
    maximum = maximum - amount
  end
  return maximum
end

-- Charges what the node admitted by itself. A receipt of the total that it has paid keeps a payment whose reply was
-- lost from counting twice.
local function pay(marks, total)
  local paid = 0
  for place = 1, #tail, 24 do
    local payer, receipt, expiry = unpack_struct('<ddd', tail, place)
    if payer == node and -expiry > now then
      paid = receipt
      tail = sub(tail, 1, place - 1) .. sub(tail, place + 24)
      break
    end
  end
  local count_before = count
  restore_marks(marks, max(0, total - paid))
  if note_payment and count > count_before then note_payment(count - count_before) end
  tail = tail .. pack('<ddd', node, total, -now - min(MAX_RECEIPT_TTL, time_until(0)))
end

-- Returns the tokens newly leased to this node, and those that the others hold. A `lease_wanted` under 0 changes
-- nothing. The caller adds the leased tokens to the count, so the list of holders only caps what may be leased.
local function lease(lease_wanted)
  local held, holders, own = other_holders()
  if lease_wanted < 0 then tail = tail .. own end
  if lease_wanted <= 0 then return 0, held end
  local maximum = leasable(held + still_held)
  local even_share = ceil(maximum / (holders + 1))
  local allowed = min(lease_wanted, even_share, maximum - held)
  local leased = max(0, min(allowed - still_held, left()))
  -- A node that got nothing is listed too, so that the others leave it a share.
  tail = tail .. pack('<ddd', node, still_held + leased, now + HOLDER_TTL)
  return leased, held
end

-- Whether a reset or a refund explains a lower count. A key's birth is stored as a negative time if a reset made it.
local function has_fallen_since(born, moment)
  return -born > moment or (refunded_since and refunded_since(moment))
end

-- Takes a node's report of a count that was lost, and returns how much more must be restored. Of two reports from one
-- life of the key the later holds, since reserves may have been refunded between them. Otherwise the higher holds.
local function inherit(known, version, ends)
  local missing = known - inherited()
  if not disinherit then return max(0, missing) end
  local held, held_until = read_note(INHERITED_VERSION)
  if held_until <= now then held = 0 end
  local is_same_life = held > 0 and version > 0 and held % LIVES == version % LIVES
  if is_same_life and version < held then return 0 end
  local is_later = is_same_life and version > held
  if is_later or missing > 0 or held == 0 then write_note(INHERITED_VERSION, version, ends) end
  if is_later and missing < 0 then disinherit(-missing) end
  return max(0, missing)
end

-- How much of the count that the node knows of is no longer here.
local function missing_from(known, seen_at)
  if known <= 0 then return 0 end
  local used = in_use and in_use() or count
  local paid = paid_since and paid_since(seen_at) or 0
  return max(0, known - max(0, used - paid))
end

local stored = redis.call('MGET', unpack(KEYS))
local answers = { pack('<d', now) }

for index = 1, #KEYS do
  local action, requested, lease_wanted, seen, seen_at, seen_until, seen_version, returns, has_recovery, born
  action, capacity, first, second, requested, lease_wanted, still_held, seen, seen_at, seen_until,
    seen_version, returns, has_recovery, at = unpack_struct('<ddddddddddddd', batch, at)
  local state = action ~= RESET and stored[index]
  if state then
    born, count, time = unpack_struct('<ddd', state)
    tail = sub(state, 25)
  else
    born = action == RESET and -now or now
    count, time, tail = 0, 0, ''
  end
  advance()

  -- The state is younger than what the node has seen of it, so Redis lost it.
  local is_lost = born > seen_at
  local lacks_log = needs_log and is_lost and seen > 0 and has_recovery == 0
  if lacks_log then
    action = LOOK
    requested = 0
  elseif action == CARRY then
    carry(seen)
  elseif is_lost or has_recovery == 1 then
    local is_doubted, leased_to_others, paid_total, seen_marks, owed_marks = 0, 0, 0, 0, 0
    if has_recovery == 1 then
      is_doubted, leased_to_others, paid_total, seen_marks, owed_marks, at = unpack_struct('<ddddd', batch, at)
    end
    local missing = 0
    if is_lost and inherited and seen > 0 then
      missing = inherit(seen, seen_version, seen_until)
    elseif is_lost or (is_doubted == 1 and not has_fallen_since(born, seen_at)) then
      -- Where the state is still there, the others may have given their leases back since.
      local known = seen - (is_lost and 0 or leased_to_others)
      missing = missing_from(known, seen_at)
    end
    if note_inherited and (seen > 0 or owed_marks > 0) then note_inherited(is_lost and missing or 0) end
    missing = restore_marks(seen_marks, missing, is_lost)
    if missing > 0 then restore(seen_until, missing, is_lost) end
    -- Only the algorithms that lease have a place for receipts.
    if owed_marks > 0 and leasable then pay(owed_marks, paid_total) else restore_marks(owed_marks, math.huge) end
  end
  for _ = 1, returns do
    local stamp, amount
    stamp, amount, at = unpack_struct('<dd', batch, at)
    remove(stamp, amount)
  end
  if action == REFUND then note_refund() end

  local granted = requested > 0 and min(requested, left()) or 0
  local stamps = ''
  if granted > 0 then
    for _ = 1, one_by_one and granted or 1 do
      stamps = stamps .. pack('<d', add(one_by_one and 1 or granted))
    end
  end
  local leased, held = 0, 0
  if leasable and (lease_wanted > 0 or tail ~= '') then
    leased, held = lease(lease_wanted)
    if leased > 0 then stamps = stamps .. pack('<d', add(leased)) end
  end
  if hold then hold(granted) end

  local remaining = left()
  local all_free_in = time_until(0)
  if action ~= LOOK then
    local life = max(lifetime and lifetime() or all_free_in, leasable and tail ~= '' and HOLDER_TTL or 0)
    local life_ms = ceil(life / 1000) + SPARE_MS
    -- A reset must outlast what any node has seen, or that node would restore it.
    if action == RESET then life_ms = max(RESET_MS, redis.call('PTTL', KEYS[index])) end
    redis.call('SET', KEYS[index], pack('<ddd', born, count, time) .. tail, 'PX', string.format('%d', life_ms))
  end
  local next_free_in = time_until(max(0, capacity - remaining - 1))
  local used = in_use and in_use() or count
  if lacks_log then remaining = LOG_NEEDED end
  local stamp_count = #stamps / 8
  local version = now - now % LIVES + born % LIVES
  local numbers =
    pack('<ddddddddd', granted, leased, remaining, used, held, next_free_in, all_free_in, version, stamp_count)
  answers[index + 1] = numbers .. stamps
end

return table.concat(answers)
