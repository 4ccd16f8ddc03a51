-- wrk's requests. Arguments: a path with %d for a number, how many numbers, how many API keys, how many user agents,
-- If there is a file at $HEADER_LINES, each request also gets one of its lines.
-- the size of a body, 1 to send it in chunks, further header lines, and a body of JSON in place of that size.
-- A Host line among the headers has a %d too.

local template, path, paths, keys, agents, more, body
local lines = {}

function init(args)
  path, paths, keys, agents = args[1], tonumber(args[2]), tonumber(args[3]), tonumber(args[4])
  more, body = args[7] or '', string.rep('x', tonumber(args[5])) .. (args[8] or '')
  local size = #body
  if args[6] == '1' then
    more = more .. 'Transfer-Encoding: chunked\r\n'
    body = ('400\r\n' .. body:sub(1, 1024) .. '\r\n'):rep(size / 1024) .. '0\r\n\r\n'
  elseif size > 0 then
    more = more .. 'Content-Length: ' .. size .. '\r\n'
  end
  template = (size > 0 and 'POST' or 'GET') .. ' %s HTTP/1.1\r\n'
    .. (more:find('Host:') and '' or 'Host: ' .. wrk.headers['Host'] .. '\r\n')
    .. 'User-Agent: Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.%d\r\n'
    .. 'Accept: text/html,application/json;q=0.9,*/*;q=0.8\r\n'
    .. 'Accept-Language: en-GB,en;q=0.5\r\n'
    .. (more:find('Accept%-Encoding:') and '' or 'Accept-Encoding: gzip, br\r\n')
    .. 'X-Api-Key: key-%d\r\n%s' .. more .. '\r\n'
  local file = io.open(os.getenv('HEADER_LINES') or '')
  if file then
    for line in file:lines() do
      lines[#lines + 1] = line .. '\r\n'
    end
  end
  math.randomseed(os.time())
end

function request()
  local number = math.random(paths) - 1
  local line = #lines > 0 and lines[math.random(#lines)] or ''
  return template:format(path:format(number), math.random(agents) - 1, math.random(keys) - 1, line, number) .. body
end

function done(summary, latency)
  local errors = summary.errors
  local socket_errors = errors.connect + errors.read + errors.write + errors.timeout
  print('RESULT', summary.requests, summary.duration, errors.status, socket_errors, latency:percentile(99))
end
