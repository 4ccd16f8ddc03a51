-- A token bucket, kept as the tokens in use. `first` is the time a token takes to come back, and `second` the most
-- that all nodes together may lease. `time` is when the refill goes on: what is charged beyond the capacity is a
-- debt, which puts it in the future. The tail lists the leases and receipts.

-- The number of the note that vouches for a debt of more than one bucket.
local DEEP_DEBT = 0.5
-- The number of the note that expires when the bucket would be full, had nothing been given back.
local FULL_WITHOUT_RETURNS = 0.75

function advance()
  count = min(count, capacity)
  if time <= now then
    count = max(0, count - (now - time) / first)
    time = now
  elseif time > now + capacity * first then
    -- The clock may have stepped back, so a debt is at most one bucket unless more was charged.
    local _, debt_ends = read_note(DEEP_DEBT)
    time = min(time, max(now + capacity * first, debt_ends))
  end
end

function add(amount)
  count = count + amount
  if count > capacity + 1e-6 then
    time = time + (count - capacity) * first
    count = capacity
  end
  return 0
end

function restore(_, amount)
  add(amount)
  if time > now + capacity * first then write_note(DEEP_DEBT, 0, time) end
end

-- What is inherited comes back first, as it does in the nodes' own sums. Its note expires when all of it has.
function inherited()
  local _, ends = read_note(INHERITED)
  return max(0, ends - now) / first
end

function note_inherited(amount)
  if amount ~= 0 then write_note(INHERITED, 0, now + (inherited() + amount) * first) end
end

function disinherit(amount)
  note_inherited(-amount)
  remove(0, amount)
end

function lifetime()
  local _, full_at = read_note(FULL_WITHOUT_RETURNS)
  return max(time_until(0), full_at - now)
end

function remove(_, amount)
  write_note(FULL_WITHOUT_RETURNS, 0, now + lifetime())
  local repaid = min(amount, (time - now) / first)
  count = max(0, count - (amount - repaid))
  time = time - repaid * first
end

function in_use()
  return count + (time - now) / first
end

function time_until(level)
  return count > level and (count - level) * first + (time - now) or 0
end

function leasable()
  return second
end
