-- A token bucket, kept as the tokens in use. `first` is the time a token takes to come back, and `second` the most
-- that all nodes together may lease. `time` is when `count` was right. The tail lists the leases.

local LEASE_LIFE = 2e6
spare_ms = 2000

function advance()
  count = max(0, min(count, capacity) - max(0, now - time) / first)
  time = now
end

function add(amount)
  count = count + amount
  return 0
end

function remove(_, amount)
  count = max(0, count - amount)
end

function time_until(level)
  return max(0, count - level) * first
end

function hold(_, want)
  if want == 0 and tail == '' then return 0 end
  local held, holders = other_holders()
  local fair_share = ceil(second / (holders + 1))
  local leased = max(0, min(min(want, fair_share, second - held) - keep, left()))
  count = count + leased
  -- A node that got nothing is listed too, so that the others leave it a share.
  if want > 0 then tail = tail .. pack('<ddd', node, keep + leased, now + LEASE_LIFE) end
  return leased
end
