-- The redirect that nginx+Lua runs for each request. KEYS: the URL, the day's PV, the day's UV. ARGV: the visitor.

local url = redis.call('GET', KEYS[1])
if url then
  redis.call('INCR', KEYS[2])
  redis.call('PFADD', KEYS[3], ARGV[1])
end
return url
