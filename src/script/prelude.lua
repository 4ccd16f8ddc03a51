-- The part of the interface that is written in Lua: whatever waits, `require`, and the guards around the standard
-- library. It runs once in each state, before the globals are frozen.

local host = ...
local request, response = host.request, host.response
local yield, running, stack_info, raw_pcall = coroutine.yield, coroutine.running, debug.info, pcall

-- What a coroutine asks of the gateway when it yields. `ScriptStep` in run.rs has the same numbers.
local DONE, CHAIN, REQUEST_BODY, RESPONSE_BODY, CALL, PASS_ON = 1, 2, 3, 4, 5, 6

-- The receiver is checked here, and not passed on, since a table costs more to hand to Rust than this does.
for _, message in ipairs({ request, response }) do
  for name, method in pairs(message) do
    message[name] = function(self, first, second)
      if self ~= message then error("call it with a colon, as in request:header(name)", 0) end
      return method(first, second)
    end
  end
end

local function wait(step)
  local value, cause = yield(step)
  if cause then error(cause, 0) end
  return value
end

local function chain()
  wait(CHAIN)
  return response
end

function request.body() return wait(REQUEST_BODY) end
function response.body() return wait(RESPONSE_BODY) end
function response.json() return json.decode(wait(RESPONSE_BODY)) end

function request.json()
  host.refuse_compressed_request()
  return json.decode(wait(REQUEST_BODY))
end

function redis.call(...)
  host.prepare_redis(...)
  return wait(CALL)
end

function http.request(method, target, options)
  host.prepare_http(method, target, options)
  return wait(CALL)
end

function http.get(target, options) return http.request("GET", target, options) end
function http.post(target, options) return http.request("POST", target, options) end

-- These are the only ways to catch an error, and `host.caught` raises a broken limit again.
local function checked(ok, ...)
  if ok then return true, ... end
  return false, host.caught((...))
end

function pcall(...) return checked(raw_pcall(...)) end

local function handled(handler, ok, ...)
  if ok then return true, ... end
  return false, handler(...)
end

function xpcall(work, handler, ...) return handled(handler, checked(raw_pcall(work, ...))) end

-- The clock cannot stop a single call of these, so they refuse work that could take seconds.
local MAX_SEARCH_STEPS, MAX_MOVED_ITEMS = 2 ^ 29, 2 ^ 22

for _, name in ipairs({ "find", "match", "gmatch", "gsub", "split" }) do
  local search = string[name]
  string[name] = function(text, pattern, ...)
    if type(text) == "string" and type(pattern) == "string" and #text * #pattern > MAX_SEARCH_STEPS then
      error("the text and the pattern are too long to search", 0)
    end
    return search(text, pattern, ...)
  end
end

local move, sort = table.move, table.sort

function table.move(source, first, last, ...)
  if last - first > MAX_MOVED_ITEMS then error("too many items to move", 0) end
  return move(source, first, last, ...)
end

local function ascending(a, b) return a < b end
function table.sort(list, is_before) return sort(list, is_before or ascending) end

-- An exact number is text to these too, or a script would work until its IDs grew long.
local concat, format, find = table.concat, string.format, string.find

local function with_digits(list, length)
  local copy = list
  for index = 1, length do
    if typeof(list[index]) == "ExactNumber" then
      if copy == list then copy = table.clone(list) end
      copy[index] = tostring(list[index])
    end
  end
  return copy
end

function table.concat(list, ...) return concat(with_digits(list, #list), ...) end

function string.format(pattern, ...)
  -- `%d` would round the digits.
  if find(pattern, "%%[^s%%]") then return format(pattern, ...) end
  local count = select("#", ...)
  return format(pattern, unpack(with_digits({ ... }, count), 1, count))
end

-- The generator is seeded already, and is shared by all requests.
function math.randomseed() end

local time_of = os.time
function os.time(date)
  if date then return time_of(date) end
  return math.floor(time.now())
end

print = log.info

-- The files' code by name, and for each coroutine what the modules have returned in its present run.
local main, modules
local loaded = setmetatable({}, { __mode = "k" })
local LOADING = {}

function require(name)
  local code = modules[name] or error('`require` needs a name in quotes, as in require("util")', 0)
  local own = loaded[running()] or {}
  loaded[running()] = own
  if own[code] == LOADING then error("`" .. name .. "` requires itself", 0) end
  if own[code] == nil then
    own[code] = LOADING
    own[code] = code() or true
  end
  return own[code]
end

local entries = {}

function entries.install(own_main, own_modules)
  main, modules = own_main, own_modules
end

-- The body of a coroutine, which serves one request after another. The file is run anew for each, so that its
-- local variables hold nothing of the last.
function entries.serve(args)
  local thread = running()
  while true do
    local result = main()(request, chain, args)
    loaded[thread] = nil
    if rawequal(result, response) then
      args = yield(PASS_ON)
    else
      args = yield(DONE, result)
    end
  end
end

-- Runs the file alone, at load.
function entries.probe()
  yield(DONE, (main()))
end

-- The file and line at which a coroutine has stopped, outside this file.
function entries.locate(thread)
  local own_file = stack_info(1, "s")
  for level = 0, 50 do
    local file, line = stack_info(thread, level, "sl")
    if file and file ~= own_file and line > 0 then return file, line end
  end
end

return entries
