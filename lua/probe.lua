-- A node's heartbeat on one master: finds out whether that still has what it had.
--
-- KEYS[1]  the node's last beat
-- ARGV[1]  the last beat that the node knows to have been stored, or 0
-- Returns  the time; the beat that was stored, and the one that is now; a name for this run of this master, and the
--          number of keys that it has evicted, or nothing and 0 where INFO is not allowed. Times are microseconds.

local BEAT_TTL_SECONDS = 3600
local clock = redis.call('TIME')
local now = clock[1] * 1e6 + clock[2]

-- An older beat than the node knows of means that Redis has gone back. It stays until the node has heard so.
local found = tonumber(redis.call('GET', KEYS[1])) or 0
local stored = found < tonumber(ARGV[1]) and found or math.max(found + 1, now)
redis.call('SET', KEYS[1], string.format('%d', stored), 'EX', BEAT_TTL_SECONDS)

local function info(section, field)
  local text = redis.pcall('INFO', section)
  return type(text) == 'string' and string.match(text, '\n' .. field .. ':(%x+)') or ''
end

local run = info('server', 'run_id') .. info('replication', 'master_replid')
return { now, found, stored, run, tonumber(info('stats', 'evicted_keys')) or 0 }
