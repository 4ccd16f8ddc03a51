-- Takes a run of IDs from a block that SQL has granted.
--
-- After a restart or a failover, Redis may hold an earlier state of the block. Both change the replication id, so a
-- block that was stored under another one is abandoned.
--
-- KEYS[1]    the block (hash)
-- ARGV[1]    how many IDs
-- ARGV[2..4] optional: a new block's first ID, stride and size, used only if the present one will not do
-- Returns    the block's first ID and stride, as text since they may pass 2^53, and how many were used before;
--            nothing if a block is needed; one number if INFO is not allowed

local LIFE_SECONDS = 86400
local info = redis.pcall('INFO', 'replication')
local lineage = type(info) == 'string' and string.match(info, 'master_replid:(%x+)')
if not lineage then return { 0 } end

local count = tonumber(ARGV[1])
local block = redis.call('HMGET', KEYS[1], 'lineage', 'first', 'stride', 'size', 'used')
local stored, first, stride, size, used = unpack(block)
if stored ~= lineage or used + count > tonumber(size) then
  if not ARGV[2] or count > tonumber(ARGV[4]) then return {} end
  first, stride = ARGV[2], ARGV[3]
  redis.call('HSET', KEYS[1], 'lineage', lineage, 'first', first, 'stride', stride, 'size', ARGV[4], 'used', 0)
  redis.call('EXPIRE', KEYS[1], LIFE_SECONDS)
end
return { first, stride, redis.call('HINCRBY', KEYS[1], 'used', count) - count }
