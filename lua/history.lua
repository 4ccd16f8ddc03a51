-- Adds one node's refusals to the fleet's count for a minute.
--
-- KEYS[1]    the minute's sorted set
-- ARGV[1]    how many of its rows to keep, the most refused first
-- ARGV[2]    how long to keep them, in seconds
-- ARGV[3..]  pairs of a count and a row

for at = 3, #ARGV, 2 do
  redis.call('ZINCRBY', KEYS[1], ARGV[at], ARGV[at + 1])
end
redis.call('ZREMRANGEBYRANK', KEYS[1], 0, -ARGV[1] - 1)
redis.call('EXPIRE', KEYS[1], ARGV[2])
