-- Requests in flight. Each node states how many it has, in `still_held`, and repeats it while it has any, so a
-- lost call leaks nothing and a dead node's slots lapse. The tail lists the nodes.
--
-- A node's calls may arrive in the wrong order, and the later one has then counted the earlier one's requests already.
-- So `first` is the number of the call, and a record keeps its last digits as those of its expiry.

local SLOT_TTL = 8e6
local NUMBERS = 65536
local MAX_OVERTAKEN = 256
local later_record

function advance()
  local held, _, own = other_holders()
  later_record = nil
  if own ~= '' then
    local ahead = (unpack_struct('<d', own, 17) - first) % NUMBERS
    if ahead > 0 and ahead <= MAX_OVERTAKEN then later_record = own end
  end
  count = held + still_held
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
  if later_record then
    tail = tail .. later_record
  elseif still_held + granted > 0 then
    local expiry = now + SLOT_TTL
    tail = tail .. pack('<ddd', node, still_held + granted, expiry - (expiry - first) % NUMBERS)
  end
end

function lifetime()
  return tail ~= '' and SLOT_TTL or 0
end
