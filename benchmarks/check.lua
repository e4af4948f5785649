-- wrk script: posts BODY and counts only replies that carry the backend's marker and no error.
-- @N@ in BODY or KEY becomes a number that no other request has.
wrk.method, wrk.body = "POST", os.getenv("BODY")
good, bad, sample = 0, 0, ""
local marker, key, number, threads = os.getenv("MARKER"), os.getenv("KEY"), tonumber(os.getenv("FIRST")), {}

function setup(thread) threads[#threads + 1] = thread end

if key or wrk.body:find("@N@") then
  local template = wrk.body
  function request()
    number = number + 1
    local text = string.format("%d", number)
    if key then wrk.headers["Idempotency-Key"] = key:gsub("@N@", text) end
    return wrk.format(nil, nil, nil, (template:gsub("@N@", text)))
  end
end

function response(status, _, body)
  local is_error = body:find('"isError":%s*true') or body:find('"replayed"', 1, true)
  if status == 200 and body:find(marker, 1, true) and not is_error then
    good = good + 1
  else
    bad, sample = bad + 1, status .. " " .. body:sub(1, 300):gsub("[%c\"\\]", " ")
  end
end

function done(summary, latency)
  local thread, e = threads[1], summary.errors
  print(string.format(
    '{"good":%d,"bad":%d,"socket_errors":%d,"seconds":%.3f,"p50_ms":%.3f,"p99_ms":%.2f,"max_ms":%.1f,"sample":"%s"}',
    thread:get("good"), thread:get("bad"), e.connect + e.read + e.write + e.timeout, summary.duration / 1e6,
    latency:percentile(50) / 1e3, latency:percentile(99) / 1e3, latency.max / 1e3, thread:get("sample")))
end
