-- A node's heartbeat: counts the fleet, publishes the node's events, and fetches the others'.
-- Some proxies of a sharded Redis want to see KEYS[n] in each call, so the keys have no names here.
--
-- KEYS[1]    the nodes (sorted set)
-- KEYS[2]    the log of events (sorted set)
-- KEYS[3]    the latest event of each id, such as a ban (hash)
-- KEYS[4]    when each of those ends (sorted set)
-- ARGV[1]    the node
-- ARGV[2]    the number of the last event it has seen, or nothing when it has seen none
-- ARGV[3]    1 to leave the fleet, else 0
-- ARGV[4..]  for each event: its JSON, its id or nothing, and its end in ms or 0
-- Returns    the time in ms; the number of nodes; 1 if this node was not among them; the number of ids;
--            1 if events that the node has not seen may be gone; the last event's number; the new events

local NODE_TTL_MS = 3000
local EVENT_TTL_MS = 86400000
local MAX_EVENTS = 10000
local MAX_SWEPT = 1000
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

local function whole(number)
  return string.format('%d', number)
end

local was_missing = redis.call('ZADD', KEYS[1], whole(ARGV[3] == '1' and 0 or now), ARGV[1])
redis.call('ZREMRANGEBYSCORE', KEYS[1], 0, whole(now - NODE_TTL_MS))
redis.call('PEXPIRE', KEYS[1], NODE_TTL_MS)

local has_gap = (tonumber(ARGV[2]) or 0) > 0 and redis.call('ZCOUNT', KEYS[2], ARGV[2], ARGV[2]) == 0

-- Numbers follow the clock, so they keep rising when Redis has lost its data.
local last = tonumber(redis.call('ZRANGE', KEYS[2], -1, -1, 'WITHSCORES')[2]) or 0
for at = 4, #ARGV, 3 do
  local event, id, ends = ARGV[at], ARGV[at + 1], ARGV[at + 2]
  last = math.max(last + 1, now * 1000)
  redis.call('ZADD', KEYS[2], whole(last), whole(last) .. ' ' .. event)
  if id ~= '' then
    redis.call('HSET', KEYS[3], id, event)
    redis.call('ZADD', KEYS[4], ends, id)
  end
end
for _, id in ipairs(redis.call('ZRANGEBYSCORE', KEYS[4], 0, whole(now), 'LIMIT', 0, MAX_SWEPT)) do
  redis.call('HDEL', KEYS[3], id)
  redis.call('ZREM', KEYS[4], id)
end
if #ARGV > 3 then
  redis.call('ZREMRANGEBYRANK', KEYS[2], 0, -MAX_EVENTS - 1)
  redis.call('PEXPIRE', KEYS[2], EVENT_TTL_MS)
  local last_end = tonumber(redis.call('ZRANGE', KEYS[4], -1, -1, 'WITHSCORES')[2])
  if last_end then
    -- The ends may have been evicted, so the hash's life is never cut short.
    redis.call('PEXPIREAT', KEYS[3], whole(math.max(last_end, now + redis.call('PTTL', KEYS[3]))))
    redis.call('PEXPIREAT', KEYS[4], whole(last_end))
  end
end

return {
  now,
  redis.call('ZCARD', KEYS[1]),
  was_missing,
  redis.call('HLEN', KEYS[3]),
  has_gap and 1 or 0,
  whole(last),
  ARGV[2] == '' and {} or redis.call('ZRANGEBYSCORE', KEYS[2], '(' .. ARGV[2], '+inf'),
}
