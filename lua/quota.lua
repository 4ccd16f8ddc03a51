-- A count that starts again at `time`, the end of a calendar period. The node knows the calendar and sends two
-- ends in a row, `first` and `second`. Redis's clock says which one is current. A stamp is the end of its period.
-- The tail lists the leases and receipts.

function advance()
  local is_new = time == 0
  if time <= now then count, tail = 0, '' end
  time = first > now and first or second > now and second or now + second - first
  if is_new then write_note(INHERITED, 0, time) end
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

-- Release 0.1.0 drops the note, and restores counts too. So without it, all of the count may be inherited.
function inherited()
  local amount, expiry = read_note(INHERITED)
  return expiry > now and amount or count
end

function note_inherited(amount)
  write_note(INHERITED, inherited() + amount, time)
end

function disinherit(amount)
  note_inherited(-amount)
  remove(time, amount)
end

-- A node's last payment is a receipt under its number with a minus. When Redis has lost only the latest of the count,
-- another node may know more of it, and what has been paid since comes on top of that.
local PAYMENT_TTL = 3600e6

function note_payment(amount)
  write_note(-node, amount, now + PAYMENT_TTL)
end

function paid_since(since)
  local paid = 0
  for at = 1, #tail, 24 do
    local payer, amount, expiry = unpack_struct('<ddd', tail, at)
    if payer < 0 and -expiry - PAYMENT_TTL > since then paid = paid + amount end
  end
  return paid
end

-- The number of the note that has the time of the last refund.
local LAST_REFUND = 0.5

function note_refund()
  write_note(LAST_REFUND, now, time)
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
  note_inherited(total - carried)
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
