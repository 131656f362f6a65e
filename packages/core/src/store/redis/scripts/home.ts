import { encodeMessage } from '@tiercel/invalidation/internal'
import { NOW } from '../../../client/script.js'
import { MOST_RECENT } from '../../store.js'
import { ATTEND, KEEP_MS, WRITERS } from './roll.js'

/**
 * Holds the bus's serial. Release 0.1.0 neither numbers its broadcasts nor joins a roll, but each of its scripts deletes
 * this key, which is how it is noticed.
 */
export const SERIAL_KEY = 'probe'
/** The keys that every home script is given first. They always exist, or a migrating slot would refuse the script. */
export const HOME_KEYS: readonly string[] = [SERIAL_KEY, 'epoch', 'recent', 'fleet', 'roll']

/** The tick of a tag's invalidation is at least the server's time at this rate, so it also says when its hold-off ends. */
export const TICKS_PER_MS = 100
/** Writers obey a setting for this long after an instance last declared it. */
export const SETTING_MS = 10 * 60_000
/** For so long after the serial was lost, replies say so. */
const LOST_MS = 30_000
/** An eviction takes it once. An instance of that release takes it again this soon. */
const AGAIN_MS = 3000

/**
 * Lua: takes HOME_KEYS and three arguments off the front of KEYS and ARGV. Every message leaves through `publish`.
 * `tick` rises with each broadcast, and `tagTick` is that of the latest one that named tags rather than keys.
 */
export const BUS = `${NOW}${WRITERS}
local SERIAL, EPOCH, RECENT, FLEET, ROLL = shift(KEYS), shift(KEYS), shift(KEYS), shift(KEYS), shift(KEYS)
local PUBLISH, EVENTS, unusedEpoch = shift(ARGV), shift(ARGV), shift(ARGV)

-- GETEX counts as a write, so a demoted primary refuses it, and after it a full Redis lets the script write.
local series, count = (redis.call('GETEX', SERIAL) or ''):match('^(%d+) (%d+)$')
local epoch, tick, tagTick, markedUntil, serialLostAt, lostAgainAt =
  unpack(redis.call('HMGET', EPOCH, 'id', 'tick', 'tagTick', 'markedUntil', 'serialLostAt', 'lostAgainAt'))
count, tick, markedUntil = tonumber(count), tonumber(tick), tonumber(markedUntil) or 0
tagTick = tonumber(tagTick) or tick

local function setTagTick()
  tagTick = tick
  redis.call('HSET', EPOCH, 'tagTick', whole(tick))
end

local function newSeries()
  series, count = whole(clock[1] * 1e6 + clock[2]), 0
  redis.call('SET', SERIAL, series .. ' 0', 'PX', ${KEEP_MS})
  -- Release 0.1.0 may have ended the series, and it raises \`tick\` alone.
  if epoch then setTagTick() end
end

local function publish(channel, message)
  if channel == EVENTS then
    count = count + 1
    redis.call('SET', SERIAL, string.format('%s %d', series, count), 'KEEPTTL')
  end
  return redis.call(PUBLISH, channel, string.format('{"serial":[%s,%d,%s,%d],', series, count, epoch, tick) .. message:sub(2))
end

local function announce(message)
  publish(EVENTS, string.format('%s\\n%s %d', message, epoch, tick))
end

local function advance(least)
  tick = math.max(tick + 1, least)
  redis.call('HSET', EPOCH, 'tick', whole(tick))
end

-- Under the empty name, the register of strong readers holds when it was begun.
local function restartRegister()
  redis.call('HSET', FLEET, '', whole(now))
  eachField(FLEET, function(instance)
    if instance ~= '' then redis.call('HDEL', FLEET, instance) end
  end)
  redis.call('PEXPIRE', FLEET, ${KEEP_MS})
end

local function newEpoch(first)
  epoch, tick = unusedEpoch, first
  redis.call('HSET', EPOCH, 'id', epoch, 'tick', whole(tick))
  setTagTick()
  redis.call('PEXPIRE', EPOCH, ${KEEP_MS})
  redis.call('ZADD', RECENT, -1, '')
  redis.call('ZREMRANGEBYRANK', RECENT, 1, -1)
  redis.call('ZADD', RECENT, whole(tick), '')
  redis.call('PEXPIRE', RECENT, ${KEEP_MS})
  restartRegister()
  announce('${encodeMessage({ kind: 'epoch', from: '' })}')
end`

/**
 * Lua: how a script in the home slot begins. After the arguments of BUS it takes the latest serial that its sender
 * knows, and those of `attend`. It replies nil if the sender must first arrive, and otherwise through `reply`.
 */
export const HOME = `${BUS}${ATTEND}
local knownSeries, knownCount = shift(ARGV), tonumber(shift(ARGV))
local attendance = attend(ROLL, series == knownSeries and count < knownCount)
if not attendance then return nil end
if not series then
  newSeries()
  serialLostAt, lostAgainAt = now, now - (serialLostAt or 0) < ${AGAIN_MS} and now or lostAgainAt
  redis.call('HSET', EPOCH, 'serialLostAt', whole(now), 'lostAgainAt', whole(lostAgainAt or 0))
end
if not epoch then newEpoch(0) end

local function reply(...)
  local losses = now - (lostAgainAt or 0) < ${AGAIN_MS} and 2 or now - (serialLostAt or 0) < ${LOST_MS} and 1 or 0
  return { epoch, tick, tagTick, markedUntil, series, count, losses, attendance, ... }
end`

/**
 * Lua, after HOME: ticks of tags. `recent` holds the latest invalidations, and under the empty name a floor
 * that no forgotten one is above. A tag's own key spares long-lived entries the rise of that floor.
 */
export const TAGS = `
local function readFloor()
  local floor = tonumber(redis.call('ZSCORE', RECENT, ''))
  if floor then return floor end
  redis.call('ZADD', RECENT, tick, '')
  redis.call('PEXPIRE', RECENT, ${KEEP_MS})
  return tick
end

-- It is given some time to spare, so that the next fills need not write.
local function keepTag(key, life)
  if redis.call('PTTL', key) < life then redis.call('PEXPIRE', key, whole(life * 1.1)) end
end

-- The tick of the tag's last invalidation, which is then remembered for at least \`life\`.
local function tickOf(key, tag, life, isKeyOld)
  local recordedIn, recorded = (not isKeyOld and redis.call('GET', key) or ''):match('^(%d+) (%d+)$')
  if recordedIn == epoch then
    keepTag(key, life)
    return tonumber(recorded)
  end
  local last = tonumber(redis.call('ZSCORE', RECENT, tag)) or readFloor()
  redis.call('SET', key, string.format('%s %d', epoch, last), 'PX', whole(life * 1.1))
  return last
end

-- Gives the tags the present tick. \`keys\` may be empty if none of them has a key of its own.
local function recordTags(keys, tags)
  local score, members = whole(tick), {}
  for _, key in ipairs(keys) do redis.call('SET', key, epoch .. ' ' .. score, 'XX', 'KEEPTTL') end
  for i, tag in ipairs(tags) do members[2 * i - 1], members[2 * i] = score, tag end
  if redis.call('ZADD', RECENT, unpack(members)) == 0 then return end
  readFloor()
  local excess = redis.call('ZCARD', RECENT) - ${MOST_RECENT}
  if excess > 0 then
    local forgotten = redis.call('ZPOPMIN', RECENT, excess + 1)
    redis.call('ZADD', RECENT, forgotten[#forgotten], '')
  end
end

local function invalidateTags(keys, tags, message, least)
  advance(least)
  setTagTick()
  recordTags(keys, tags)
  announce(message)
end`

/** Lua, after HOME: the register of strong readers. The epoch keeps the longest registration that is in use. */
export const REGISTER = `
local function longestRegistration()
  local longest, at = unpack(redis.call('HMGET', EPOCH, 'strong', 'strongAt'))
  return longest and now - at < ${SETTING_MS} and tonumber(longest) or 0
end

local function checkRegister()
  if redis.call('HEXISTS', FLEET, '') == 0 then restartRegister() end
end

-- The register's age, the longest registration, and each reader with its time left.
local function readRegister()
  checkRegister()
  local age, readers = 0, {}
  eachField(FLEET, function(instance, ends)
    if instance == '' then age = now - ends
    elseif ends - now > 0 then table.insert(readers, { instance, ends - now })
    else redis.call('HDEL', FLEET, instance) end
  end)
  return { age, longestRegistration(), readers }
end`
