-- Writes a record of the login's, if it still has the version that the writer read. Sent again, it does the same.
--
-- KEYS[1]  the record (hash)
-- ARGV[1]  the version that was read, or nothing if there was no record
-- ARGV[2]  the new version
-- ARGV[3]  the content
-- ARGV[4]  how long it is kept, in ms
-- Returns  1 if it was written, else 0

local version = redis.call('HGET', KEYS[1], 'version') or ''
if version ~= ARGV[1] and version ~= ARGV[2] then
  return 0
end
redis.call('HSET', KEYS[1], 'version', ARGV[2], 'content', ARGV[3])
redis.call('PEXPIRE', KEYS[1], ARGV[4])
return 1
