-- A log of what passed in the last `first` microseconds. The tail lists (stamp, amount), oldest first.
-- Stamps are rounded up to a multiple of `second`, which keeps the log of a large limit short.
-- The newest mark stays when all of it is given back, since it sets the key's lifetime.

needs_log = true

function advance()
  local at = 1
  while at < #tail do
    local stamp, amount = unpack_struct('<dd', tail, at)
    if stamp + first > now then break end
    count = count - amount
    at = at + 16
  end
  if at > 1 then tail = sub(tail, at) end
end

function add(amount)
  local stamp = ceil(now / second) * second
  count = count + amount
  if tail ~= '' then
    local last_stamp, last_amount = unpack_struct('<dd', tail, #tail - 15)
    if last_stamp >= stamp or last_amount == 0 then
      stamp = max(stamp, last_stamp)
      amount = last_amount + amount
      tail = sub(tail, 1, -17)
    end
  end
  tail = tail .. pack('<dd', stamp, amount)
  return stamp
end

-- The log has no place for a note, so what is inherited is stamped this much before a whole microsecond.
local INHERITED_OFFSET = 0.5

-- There is no `disinherit`: a node only estimates the fleet's log, so a later report that is lower may be wrong.
function inherited()
  local total = 0
  for at = 1, #tail, 16 do
    local stamp, amount = unpack_struct('<dd', tail, at)
    if stamp % 1 == INHERITED_OFFSET then total = total + amount end
  end
  return total
end

-- Where the first mark at or after `stamp` is.
local function place_of(stamp)
  local at = #tail + 1
  while at > 1 and unpack_struct('<d', tail, at - 16) >= stamp do at = at - 16 end
  return at
end

function restore(ends, amount, is_inherited)
  if ends <= now then return end
  local stamp = ceil(min(ends - first, now) / second) * second
  if is_inherited then stamp = stamp - INHERITED_OFFSET end
  local at = place_of(stamp)
  count = count + amount
  local rest = at
  if at < #tail then
    local next_stamp, logged = unpack_struct('<dd', tail, at)
    if next_stamp == stamp then
      amount = amount + logged
      rest = at + 16
    end
  end
  tail = sub(tail, 1, at - 1) .. pack('<dd', stamp, amount) .. sub(tail, rest)
end

-- Takes up to `amount` off one mark, and returns what is still to be taken.
local function take_from(at, amount)
  local stamp, logged = unpack_struct('<dd', tail, at)
  local taken = min(amount, logged)
  count = count - taken
  local is_newest = at == #tail - 15
  local rest = (logged > taken or is_newest) and pack('<dd', stamp, logged - taken) or ''
  tail = sub(tail, 1, at - 1) .. rest .. sub(tail, at + 16)
  return amount - taken
end

-- A restored log has other stamps than the one that was lost, so the nearest marks stand in: later ones, then earlier.
function remove(stamp, amount)
  if stamp + first <= now then return end
  local place = place_of(stamp - INHERITED_OFFSET)
  while amount > 0 and place < #tail - 15 do amount = take_from(place, amount) end
  for at = #tail - 15, 1, -16 do
    if amount <= 0 then return end
    amount = take_from(at, amount)
  end
end

local function time_until_empty()
  for at = #tail - 15, 1, -16 do
    local stamp, amount = unpack_struct('<dd', tail, at)
    if amount > 0 then return stamp + first - now end
  end
  return 0
end

function time_until(level)
  if count <= level then return 0 end
  if level == 0 then return time_until_empty() end
  local remaining = count
  for at = 1, #tail, 16 do
    local stamp, amount = unpack_struct('<dd', tail, at)
    remaining = remaining - amount
    if remaining <= level then return stamp + first - now end
  end
  return 0
end

function lifetime()
  if tail == '' then return 0 end
  return unpack_struct('<d', tail, #tail - 15) + first - now
end
