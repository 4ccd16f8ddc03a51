-- A queue that lets one request leave every `first` microseconds. `time` is the next free departure, and the tail
-- lists, in order, the earlier departures that clients gave up. A stamp is a departure.

one_by_one = true

local SLACK = 1e-3

local function recount()
  count = max(0, ceil((time - now) / first - SLACK) - #tail / 8)
end

function advance()
  time = max(time, now)
  while tail ~= '' and unpack_struct('<d', tail) < now do tail = sub(tail, 9) end
  recount()
end

function add(amount)
  local departure = time
  if amount == 1 and tail ~= '' then
    departure = unpack_struct('<d', tail)
    tail = sub(tail, 9)
  else
    time = time + amount * first
  end
  recount()
  return departure
end

function remove(stamp)
  if stamp < now or stamp >= time then return end
  local at = 1
  while at < #tail and unpack_struct('<d', tail, at) < stamp do at = at + 8 end
  tail = sub(tail, 1, at - 1) .. pack('<d', stamp) .. sub(tail, at)
  recount()
end

function in_use()
  return max(0, (time - now) / first - #tail / 8)
end

function time_until(level)
  if count <= level then return 0 end
  return max(0, time - now - (level == 0 and 0 or level + #tail / 8 + SLACK) * first)
end
