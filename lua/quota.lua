-- A count that starts again at `time`, the end of a calendar period. The node knows the calendar and sends two
-- ends in a row, `first` and `second`. Redis's clock says which one is current. A stamp is the end of its period.
-- The tail lists the leases and receipts.

function advance()
  if time <= now then count, tail = 0, '' end
  time = first > now and first or second > now and second or now + second - first
end

function add(amount)
  count = count + amount
  return time
end

function restore(ends, amount)
  if ends > now then count = count + amount end
end

function remove(stamp, amount)
  if stamp == time then count = max(0, count - amount) end
end

function time_until(level)
  return count > level and time - now or 0
end

-- A node's last payment is a receipt under its number with a minus. When Redis has lost the count, another node may
-- know more of it, and what has been paid since comes on top of that.
local PAYMENT_TTL = 3600e6

function note_payment(amount)
  for at = 1, #tail, 24 do
    if unpack_struct('<d', tail, at) == -node then
      tail = sub(tail, 1, at - 1) .. sub(tail, at + 24)
      break
    end
  end
  tail = tail .. pack('<ddd', -node, amount, -now - PAYMENT_TTL)
end

function paid_since(since)
  local paid = 0
  for at = 1, #tail, 24 do
    local payer, amount, expiry = unpack_struct('<ddd', tail, at)
    if payer < 0 and -expiry - PAYMENT_TTL > since then paid = paid + amount end
  end
  return paid
end

function leasable(held)
  return floor((left() + held) / 100)
end

-- A reset must be remembered for the whole period, even with nothing used since.
function lifetime()
  return time - now
end
