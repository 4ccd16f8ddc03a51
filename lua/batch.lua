-- The end of every limiter's script: decides for each key in turn.
--
-- KEYS     one for each record
-- ARGV[1]  the time, or nothing for Redis's own
-- ARGV[2]  the calling node
-- ARGV[3]  little-endian doubles, for each key:
--            action, capacity, first, second, need, want, keep, seen_at, seen, owed, n, and n x (stamp, amount) to undo
-- Returns  doubles: the time, then for each key:
--            granted, leased, left, time until one more is left, time until all is, n, and n stamps

local TAKE, RESET = 0, 2
local batch, at = ARGV[3], 1
local stored = redis.call('MGET', unpack(KEYS))
local answers = { pack('<d', now) }

for index, key in ipairs(KEYS) do
  local action, need, want, seen_at, seen, owed, undone, born
  action, capacity, first, second, need, want, keep, seen_at, seen, owed, undone, at =
    unpack_struct('<ddddddddddd', batch, at)
  local state = action ~= RESET and stored[index]
  if state then
    born, count, time = unpack_struct('<ddd', state)
    tail = sub(state, 25)
  else
    born, count, time, tail = action == RESET and 0 or now, 0, 0, ''
  end
  advance()

  -- The state is younger than what the node has seen of it, so Redis lost it.
  -- A node that suspects Redis of having gone back sends a `seen_at` before any birth.
  if born > seen_at and seen >= count + 1 then add(floor(seen - count)) end
  -- What the node let through while Redis was away.
  if owed > 0 and left() > 0 then add(min(owed, left())) end
  for _ = 1, undone do
    local stamp, amount
    stamp, amount, at = unpack_struct('<dd', batch, at)
    remove(stamp, amount)
  end

  local granted, stamps = min(need, left()), ''
  if granted > 0 then
    for _ = 1, one_by_one and granted or 1 do
      stamps = stamps .. pack('<d', add(one_by_one and 1 or granted))
    end
  end
  local leased = hold and action == TAKE and hold(granted, want) or 0

  local remaining, clear = left(), time_until(0)
  if action == TAKE or action == RESET then
    -- A reset must outlast the nodes that have not heard of it, or they would restore what they had seen.
    local lifetime = ceil(clear / 1000) + (action == RESET and 10000 or spare_ms)
    redis.call('SET', key, pack('<ddd', born, count, time) .. tail, 'PX', string.format('%d', lifetime))
  end
  local next_free = time_until(max(0, capacity - remaining - 1))
  answers[index + 1] = pack('<dddddd', granted, leased, remaining, next_free, clear, #stamps / 8) .. stamps
end

return table.concat(answers)
