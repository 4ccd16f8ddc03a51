-- A log of what passed in the last `first` microseconds. The tail lists (stamp, amount), oldest first.
-- Stamps are rounded up to a multiple of `second`, which keeps the log of a large limit short.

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
    if last_stamp >= stamp then
      stamp = last_stamp
      amount = last_amount + amount
      tail = sub(tail, 1, -17)
    end
  end
  tail = tail .. pack('<dd', stamp, amount)
  return stamp
end

function restore(ends, amount)
  if ends <= now then return end
  local stamp = ceil(min(ends - first, now) / second) * second
  local at = #tail + 1
  while at > 1 and unpack_struct('<d', tail, at - 16) >= stamp do at = at - 16 end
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

function remove(stamp, amount)
  for at = #tail - 15, 1, -16 do
    local logged_stamp, logged = unpack_struct('<dd', tail, at)
    if logged_stamp < stamp then return end
    if logged_stamp == stamp then
      amount = min(amount, logged)
      count = count - amount
      local rest = logged > amount and pack('<dd', stamp, logged - amount) or ''
      tail = sub(tail, 1, at - 1) .. rest .. sub(tail, at + 16)
      return
    end
  end
end

function time_until(level)
  if count <= level then return 0 end
  local remaining = count
  for at = level == 0 and #tail - 15 or 1, #tail, 16 do
    local stamp, amount = unpack_struct('<dd', tail, at)
    remaining = remaining - amount
    if level == 0 or remaining <= level then return stamp + first - now end
  end
  return 0
end
