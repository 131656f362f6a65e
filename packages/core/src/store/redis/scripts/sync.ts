import { type Script, script } from '../../../client/script.js'
import { DEFAULT_HOLD_OFF } from '../../settings.js'
import { HOME, SETTING_MS, TAGS } from './home.js'
import { READ_MODES } from './modes.js'
import { KEEP_MS } from './roll.js'

/** Lua: whether a write reaches the readers with an addressing. It may be for several, as in `none|scope`. */
export const REACHES = `
local function reaches(written, read) return ('|' .. written .. '|'):find('|' .. read .. '|', 1, true) end`

/**
 * Lua, after HOME. Redis may evict a cache's settings, and no reader should have to watch for that. So what writers must
 * obey has a copy beside the epoch, whose own loss has every cache synced.
 */
export const SETTINGS = `
local function copySettings(settings)
  local recorded, copy = redis.call('ZRANGEBYSCORE', settings, now, '+inf', 'WITHSCORES'), ''
  for i = 1, #recorded, 2 do
    if recorded[i]:find('^%a+=') then copy = copy .. recorded[i] .. ' ' .. recorded[i + 1] .. ' ' end
  end
  redis.call('HSET', EPOCH, settings, copy)
end

local function restoreSettings(settings)
  local copy = redis.call('EXISTS', settings) == 0 and redis.call('HGET', EPOCH, settings)
  if not copy then return false end
  for setting, ends in copy:gmatch('(%S+) (%S+)') do redis.call('ZADD', settings, ends, setting) end
  redis.call('PEXPIRE', settings, ${KEEP_MS})
  return true
end`

/** Renews settings. KEYS: those of several caches. ARGV: for each, what it declares. Reply: the indexes of any that had lapsed. */
export const redeclareScript: Script = script(
  'redeclare',
  HOME,
  SETTINGS,
  `
local lapsed = {}
for i, settings in ipairs(KEYS) do
  restoreSettings(settings)
  for setting in ARGV[i]:gmatch('%S+') do
    if (tonumber(redis.call('ZSCORE', settings, setting)) or 0) <= now then table.insert(lapsed, i - 1)
    else redis.call('ZADD', settings, now + ${SETTING_MS}, setting) end
  end
  redis.call('PEXPIRE', settings, ${KEEP_MS})
  copySettings(settings)
end
return reply(lapsed)`,
)

/**
 * Records a cache's settings and reads where it stands. Its settings are a sorted set, each scored with its end:
 *
 *   NAME=NUMBER               what writers must obey; see `SharedSettings`
 *   reads:ADDRESSING EPOCH N  entries with this addressing are valid from tick N. A writer with another removes it
 *   wrote:ADDRESSING          the hold-off of the latest write with this addressing
 *   untagged EPOCH N          to an instance without `tags`, entries are valid from tick N
 *
 * KEYS: the cache's tag, its settings. ARGV: that tag, the messages that clear the cache and that have it synced, its
 * addressing (empty if it only writes), 1 if the settings must outlive an eviction, then the settings. Reply: also the ticks of its last clear and of its oldest
 * valid entry, the end of the hold-off of writers with another addressing, 1 if only others have `tags`, the set, and the modes.
 */
export const syncScript: Script = script(
  'sync',
  HOME,
  TAGS,
  REACHES,
  SETTINGS,
  `
local tagKey, settings = KEYS[1], KEYS[2]
local tag, clear, resync, addressing = shift(ARGV), shift(ARGV), shift(ARGV), shift(ARGV)
local needsCopy = shift(ARGV) == '1'
restoreSettings(settings)
redis.call('ZREMRANGEBYSCORE', settings, '-inf', now)

local hasTags = false
for _, setting in ipairs(ARGV) do
  local added = redis.call('ZADD', settings, now + ${SETTING_MS}, setting) == 1
  -- Until now, writers have not kept the copies or the filter up to date.
  if added and (setting:find('^shards') or setting:find('^filter')) then invalidateTags({ tagKey }, { tag }, clear, 0) end
  hasTags = hasTags or setting == 'tags=1'
  -- These concern the other readers too.
  local isLonger = tonumber(setting:match('^doubleDelete=(%d+)') or 0) > ${DEFAULT_HOLD_OFF}
  if added and (setting == 'tags=1' or setting == 'behind=1' or isLonger) then publish(EVENTS, resync) end
end

local recorded, marks, heldUntil, taggedElsewhere = redis.call('ZRANGE', settings, 0, -1, 'WITHSCORES'), {}, 0, false
for i = 1, #recorded, 2 do
  local setting = recorded[i]
  local name, markEpoch, markTick = setting:match('^(%S+) (%d+) (%d+)$')
  if markEpoch == epoch then marks[name] = tonumber(markTick)
  elseif name then redis.call('ZREM', settings, setting)
  elseif setting == 'tags=1' then taggedElsewhere = not hasTags
  elseif setting:find('^wrote:') and not reaches(setting:sub(7), addressing) then heldUntil = tonumber(recorded[i + 1]) end
end

local function mark(name, at)
  if marks[name] and marks[name] ~= at then redis.call('ZREM', settings, string.format('%s %s %d', name, epoch, marks[name])) end
  redis.call('ZADD', settings, now + ${KEEP_MS}, string.format('%s %s %d', name, epoch, at))
  return at
end

-- Entries from before this addressing was recorded may have been missed by a writer with another.
local reads, validFrom = 'reads:' .. addressing, 0
if addressing ~= '' then
  if not marks[reads] then advance(0) end
  validFrom = mark(reads, marks[reads] or tick)
  -- Any tag that was invalidated may have been meant for entries that this instance has not tagged.
  if not hasTags then validFrom = math.max(validFrom, taggedElsewhere and mark('untagged', tick) or marks.untagged or 0) end
end
redis.call('PEXPIRE', settings, ${KEEP_MS})
if needsCopy then copySettings(settings) end
local cleared = tickOf(tagKey, tag, ${KEEP_MS})
return reply(cleared, math.max(cleared, validFrom), heldUntil, taggedElsewhere and 1 or 0, recorded, ${READ_MODES})`,
)
