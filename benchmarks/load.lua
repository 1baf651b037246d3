-- For wrk. Arguments: a body in which @N@ stands for a value that is new in each request, and texts a reply must hold.
local threads = {}

function setup(thread)
  table.insert(threads, thread)
end

function init(args)
  before, after = args[1]:match("^(.-)@N@(.*)$")
  run, expected = args[2], { unpack(args, 3) }
  sent, good, bad = 0, 0, 0
end

function request()
  sent = sent + 1
  return wrk.format("POST", nil, nil, before .. run .. "-" .. sent .. after)
end

function response(status, headers, body)
  local is_good = status == 200
  for _, text in ipairs(expected) do
    is_good = is_good and body:find(text, 1, true)
  end
  if is_good then good = good + 1 else bad = bad + 1 end
end

function done(summary, latency, requests)
  local errors = summary.errors
  local broken = errors.connect + errors.read + errors.write + errors.timeout
  print(string.format(
    '{"good": %d, "bad": %d, "seconds": %f, "median_ms": %f, "p99_ms": %f}',
    threads[1]:get("good"), threads[1]:get("bad") + broken, summary.duration / 1e6,
    latency:percentile(50) / 1000, latency:percentile(99) / 1000
  ))
end
