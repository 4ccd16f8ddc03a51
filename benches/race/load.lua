-- wrk's requests. Arguments: a path with %d for a number, how many numbers, how many API keys, how many user agents,
-- and a further header line.

local template, path, paths, keys, agents

function init(args)
  path, paths, keys, agents = args[1], tonumber(args[2]), tonumber(args[3]), tonumber(args[4])
  template = 'GET %s HTTP/1.1\r\nHost: ' .. wrk.headers['Host'] .. '\r\n'
    .. 'User-Agent: Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.%d\r\n'
    .. 'Accept: text/html,application/json;q=0.9,*/*;q=0.8\r\n'
    .. 'Accept-Language: en-GB,en;q=0.5\r\n'
    .. 'Accept-Encoding: gzip, br\r\n'
    .. 'X-Api-Key: key-%d\r\n' .. (args[5] or '') .. '\r\n'
  math.randomseed(os.time())
end

function request()
  return template:format(path:format(math.random(paths) - 1), math.random(agents) - 1, math.random(keys) - 1)
end

function done(summary, latency)
  local errors = summary.errors
  local socket_errors = errors.connect + errors.read + errors.write + errors.timeout
  print('RESULT', summary.requests, summary.duration, errors.status, socket_errors, latency:percentile(99))
end
