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

-- When Redis has lost the count, or the end of it, another node may know more, and what has been paid since comes on
-- top of that. A node's last payment is a receipt under its number with a minus, and one note has the sum of all.
local PAYMENT_TTL = 3600e6
local ALL_PAYMENTS = 0.25

local function add_to_all_payments(amount)
  write_note(ALL_PAYMENTS, read_note(ALL_PAYMENTS) + amount, time)
end

function note_payment(amount)
  write_note(-node, amount, now + PAYMENT_TTL)
  add_to_all_payments(amount)
end

function paid_since(since, is_lost)
  if is_lost then return (read_note(ALL_PAYMENTS)) end
  local paid = 0
  for at = 1, #tail, 24 do
    local payer, amount, expiry = unpack_struct('<ddd', tail, at)
    if payer < 0 and -expiry - PAYMENT_TTL > since then paid = paid + amount end
  end
  return paid
end

-- The number of the note that has the time of the last refund.
local LAST_REFUND = 0.5

-- After a loss, a refund comes off the payments. The next node would else find it missing, and restore it.
function note_refund(amount, is_lost)
  write_note(LAST_REFUND, now, time)
  if is_lost then add_to_all_payments(-amount) end
end

function refunded_since(since)
  return read_note(LAST_REFUND) > since
end

-- The total so far is kept as a holder of nothing, since release 0.1.0 drops receipts. Its number is the total and a
-- half, with a minus.
function carry(total)
  local carried = 0
  for at = 1, #tail, 24 do
    local holder, _, expiry = unpack_struct('<ddd', tail, at)
    if holder < 0 and expiry > 0 then
      carried = floor(-holder)
      tail = sub(tail, 1, at - 1) .. sub(tail, at + 24)
      break
    end
  end
  total = max(floor(total), carried)
  count = count + total - carried
  tail = tail .. pack('<ddd', -total - 0.5, 0, time)
end

function leasable(held)
  return floor((left() + held) / 100)
end

-- A reset must be remembered for the whole period, even with nothing used since.
function lifetime()
  return time - now
end
