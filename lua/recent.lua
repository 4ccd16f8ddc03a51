-- Files one node's refused requests under their handles. src/limit/recent.rs says what those are.
--
-- KEYS[1]    each handle's lines, the latest first (hash)
-- KEYS[2]    when each handle was last written (sorted set)
-- ARGV[1]    how many handles to keep
-- ARGV[2]    how many lines to keep under one
-- ARGV[3]    how long to keep them, in seconds
-- ARGV[4..]  pairs of a handle and a line. A line replaces the one that starts with the same word

local MAX_SWEPT = 1000
local now = tonumber(redis.call('TIME')[1])

-- Without their times, which may have been evicted, the handles would stay for good.
if redis.call('EXISTS', KEYS[2]) == 0 then redis.call('UNLINK', KEYS[1]) end

for at = 4, #ARGV, 2 do
  local handle, line = ARGV[at], ARGV[at + 1]
  local first_word = string.match(line, '^%S+')
  local lines = { line }
  for earlier in string.gmatch(redis.call('HGET', KEYS[1], handle) or '', '[^\n]+') do
    if #lines < tonumber(ARGV[2]) and string.match(earlier, '^%S+') ~= first_word then lines[#lines + 1] = earlier end
  end
  redis.call('HSET', KEYS[1], handle, table.concat(lines, '\n'))
  redis.call('ZADD', KEYS[2], now, handle)
end

local excess = math.max(redis.call('ZCARD', KEYS[2]) - ARGV[1], redis.call('ZCOUNT', KEYS[2], 0, now - ARGV[3]))
if excess > 0 then
  for _, handle in ipairs(redis.call('ZRANGE', KEYS[2], 0, math.min(excess, MAX_SWEPT) - 1)) do
    redis.call('HDEL', KEYS[1], handle)
    redis.call('ZREM', KEYS[2], handle)
  end
end
redis.call('EXPIRE', KEYS[1], ARGV[3])
redis.call('EXPIRE', KEYS[2], ARGV[3])
