-- A node's heartbeat: counts the fleet, publishes the node's events, and fetches the others'.
--
-- KEYS       nodes (sorted set), events (sorted set), the node's last beat (string), the events that stand, such as
--            bans (hash), and their ends (sorted set); one slot
-- ARGV[1]    the node
-- ARGV[2]    the number of the last event it has seen, or nothing when it has seen none
-- ARGV[3]    1 to leave the fleet, else 0
-- ARGV[4]    the last beat that it knows to have been stored, in ms, or 0
-- ARGV[5..]  for each event: its JSON, the id of what stands or nothing, and its end in ms or 0
-- Returns    the number of nodes; the beat that was stored, and the one that is now; the last event's number;
--            the new events

local NODE_LIFE_MS, KEY_LIFE_MS, MOST_EVENTS, MOST_SWEPT = 3000, 86400000, 10000, 1000
local nodes, events, beat, bans, ban_ends = unpack(KEYS)
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

local function whole(number)
  return string.format('%d', number)
end

local function highest_score(key)
  return tonumber(redis.call('ZRANGE', key, -1, -1, 'WITHSCORES')[2]) or 0
end

redis.call('ZADD', nodes, whole(ARGV[3] == '1' and 0 or now), ARGV[1])
redis.call('ZREMRANGEBYSCORE', nodes, 0, whole(now - NODE_LIFE_MS))

-- An older beat than the node knows of means that Redis has gone back. It stays until the node has heard so.
local found = tonumber(redis.call('GET', beat)) or 0
local stored = found < tonumber(ARGV[4]) and found or math.max(found + 1, now)
redis.call('SET', beat, whole(stored), 'PX', ARGV[3] == '1' and NODE_LIFE_MS or KEY_LIFE_MS)

-- Numbers follow the clock, so they keep rising when Redis has lost its data.
local last = highest_score(events)
for at = 5, #ARGV, 3 do
  local event, ban, ends = ARGV[at], ARGV[at + 1], ARGV[at + 2]
  last = math.max(last + 1, now * 1000)
  redis.call('ZADD', events, whole(last), whole(last) .. ' ' .. event)
  if ban ~= '' then
    redis.call('HSET', bans, ban, event)
    redis.call('ZADD', ban_ends, ends, ban)
  end
end
for _, ban in ipairs(redis.call('ZRANGEBYSCORE', ban_ends, 0, whole(now), 'LIMIT', 0, MOST_SWEPT)) do
  redis.call('HDEL', bans, ban)
  redis.call('ZREM', ban_ends, ban)
end
if #ARGV > 4 then
  redis.call('ZREMRANGEBYRANK', events, 0, -MOST_EVENTS - 1)
  redis.call('PEXPIRE', events, KEY_LIFE_MS)
  local last_end = whole(highest_score(ban_ends))
  redis.call('PEXPIREAT', bans, last_end)
  redis.call('PEXPIREAT', ban_ends, last_end)
end
redis.call('PEXPIRE', nodes, NODE_LIFE_MS)

return {
  redis.call('ZCARD', nodes),
  found,
  stored,
  whole(last),
  ARGV[2] == '' and {} or redis.call('ZRANGEBYSCORE', events, '(' .. ARGV[2], '+inf'),
}
