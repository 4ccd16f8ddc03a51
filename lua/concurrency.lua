-- Requests in flight. Each node states how many it has, in `keep`, and repeats it while it has any, so a lost call
-- leaks nothing and a dead node's slots lapse. The tail lists the nodes.

local SLOT_LIFE = 8e6

function advance()
  count = other_holders() + keep
end

function add(amount)
  count = count + amount
  return 0
end

function remove() end

function time_until()
  return 0
end

function hold(granted)
  if keep + granted > 0 then tail = tail .. pack('<ddd', node, keep + granted, now + SLOT_LIFE) end
end

function lifetime()
  return tail ~= '' and SLOT_LIFE or 0
end
