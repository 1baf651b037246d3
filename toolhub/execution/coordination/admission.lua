-- Rate windows, cache, circuit breakers and concurrency slots. One run executes a list of operations atomically.

local time = redis.call("TIME")
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local WINDOW_MS = 60000
local operations = {}

-- Counts a call in every window, or in none. Returns the index of a full window and the wait in ms.
function operations.count(op)
  for index, window in ipairs(op.windows) do
    local key = "toolhub:rate:" .. window[1]
    redis.call("ZREMRANGEBYSCORE", key, "-inf", now - WINDOW_MS)
    local excess = redis.call("ZCARD", key) - window[2]
    if excess >= 0 then
      return { index, redis.call("ZRANGE", key, excess, excess, "WITHSCORES")[2] + WINDOW_MS - now }
    end
  end
  for _, window in ipairs(op.windows) do
    redis.call("ZADD", "toolhub:rate:" .. window[1], now, op.id)
    redis.call("PEXPIRE", "toolhub:rate:" .. window[1], WINDOW_MS)
  end
  return { 0, 0 }
end

local function count_free_slots(source, limit)
  local key = "toolhub:slots:" .. source
  local free = limit - redis.call("ZCARD", key)
  -- A slot with an expired lease belonged to a process that crashed.
  return free > 0 and free or free + redis.call("ZREMRANGEBYSCORE", key, "-inf", now)
end

function operations.free_slots(op)
  return count_free_slots(op.source, op.slots)
end

function operations.cached(op)
  local entry = redis.call("HMGET", "toolhub:cache:" .. op.cache, "at", "value")
  if entry[1] and now - entry[1] < op.max_age_ms then
    return { "cached", now - entry[1], entry[2] }
  end
  return false
end

function operations.acquire(op)
  if op.cache then
    local hit = operations.cached(op)
    if hit then return hit end
    local leader = redis.call("GET", "toolhub:flight:" .. op.cache)
    if leader then return { "following", 0, leader } end
  end

  local repeats = "toolhub:repeats:" .. op.repeats
  if tonumber(redis.call("GET", repeats) or 0) >= op.max_repeats then
    return { "looping", redis.call("PTTL", repeats) }
  end

  local breaker = "toolhub:breaker:" .. op.tool
  local open_until = tonumber(redis.call("HGET", breaker, "open_until"))
  if open_until then
    if now < open_until then return { "open", open_until - now } end
    if now < tonumber(redis.call("HGET", breaker, "probe_until") or 0) then return { "open", 1000 } end
  end

  if count_free_slots(op.source, op.slots) <= 0 then return { "saturated" } end
  redis.call("ZADD", "toolhub:slots:" .. op.source, now + op.lease_ms, op.id)
  if open_until then redis.call("HSET", breaker, "probe", op.id, "probe_until", now + op.lease_ms) end
  if op.cache then redis.call("SET", "toolhub:flight:" .. op.cache, op.id, "PX", op.lease_ms) end
  return { open_until and "probe" or "go" }
end

function operations.count_repeat(op)
  local key = "toolhub:repeats:" .. op.repeats
  local count = redis.call("INCR", key)
  redis.call("PEXPIRE", key, WINDOW_MS)
  return count
end

-- Returns whether this failure opened the breaker.
local function report_health(op)
  local breaker = "toolhub:breaker:" .. op.tool
  local state = redis.call("HMGET", breaker, "failures", "open_until", "probe")
  local is_open, is_probe = state[2], state[3] == op.id
  if is_open and not is_probe then return false end
  if op.health == "down" then
    local failures = redis.call("HINCRBY", breaker, "failures", 1)
    if is_probe or failures >= op.threshold then
      redis.call("HSET", breaker, "open_until", now + op.cooldown_ms, "probe", "", "probe_until", 0)
      return not is_open
    end
  elseif state[1] and (op.health == "up" or is_probe and op.health == "answered") then
    redis.call("DEL", breaker)
  elseif is_probe then
    redis.call("HSET", breaker, "probe", "", "probe_until", 0)
  end
  return false
end

function operations.release(op)
  redis.call("ZREM", "toolhub:slots:" .. op.source, op.id)
  if op.health == "answered" then
    operations.count_repeat(op)
  elseif op.health == "up" then
    redis.call("DEL", "toolhub:repeats:" .. op.repeats)
  end
  if op.cache then
    if redis.call("GET", "toolhub:flight:" .. op.cache) == op.id then
      redis.call("DEL", "toolhub:flight:" .. op.cache)
    end
    if op.outcome then redis.call("SET", "toolhub:landed:" .. op.id, op.outcome, "PX", 2000) end
    if op.outcome and op.keep_ms then
      redis.call("HSET", "toolhub:cache:" .. op.cache, "at", now, "value", op.outcome)
      redis.call("PEXPIRE", "toolhub:cache:" .. op.cache, op.keep_ms)
    end
  end
  return report_health(op)
end

-- Returns the leader's outcome, true while it is in flight, and false if it stored none.
function operations.follow(op)
  return redis.call("GET", "toolhub:landed:" .. op.leader) or redis.call("GET", "toolhub:flight:" .. op.cache) == op.leader
end

local results = {}
for index, op in ipairs(cjson.decode(ARGV[1])) do
  results[index] = operations[op.op](op)
end
return cjson.encode(results)
