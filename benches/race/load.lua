-- wrk's requests. Arguments: a path with %d for a number, how many numbers, how many API keys, how many user agents.

local requests, count, at = {}, 0, 0

function init(args)
  local path, paths, keys, agents = args[1], tonumber(args[2]), tonumber(args[3]), tonumber(args[4])
  count = math.max(paths, keys, agents)
  for number = 0, count - 1 do
    requests[number + 1] = wrk.format('GET', path:format(number % paths), {
      ['User-Agent'] = 'Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.' .. number % agents,
      ['Accept'] = 'text/html,application/json;q=0.9,*/*;q=0.8',
      ['Accept-Language'] = 'en-GB,en;q=0.5',
      ['Accept-Encoding'] = 'gzip, br',
      ['X-Api-Key'] = 'key-' .. number % keys,
    })
  end
  math.randomseed(1)
end

function request()
  at = math.random(count)
  return requests[at]
end

function done(summary, latency)
  local errors = summary.errors
  local socket_errors = errors.connect + errors.read + errors.write + errors.timeout
  print('RESULT', summary.requests, summary.duration, errors.status, socket_errors, latency:percentile(99))
end
