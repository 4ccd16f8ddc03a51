-- A token bucket, kept as the tokens in use. `first` is the time a token takes to come back, and `second` the most
-- that all nodes together may lease. `time` is when the refill goes on: what is charged beyond the capacity is a
-- debt, which puts it in the future. The tail lists the leases and receipts.

function advance()
  count = min(count, capacity)
  if time <= now then
    count = max(0, count - (now - time) / first)
    time = now
  else
    -- The clock may have stepped back, so a debt is at most one bucket.
    time = min(time, now + capacity * first)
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

function remove(_, amount)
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
