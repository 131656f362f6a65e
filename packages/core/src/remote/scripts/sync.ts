import { type Script, script } from '../../redis/script.js'
import { HOME, HOME_MS, TAGS } from './home.js'

/** Writers obey a setting for this long after the last instance that declared it has gone. */
const SETTING_MS = 10 * 60_000

/**
 * Records a cache's settings and reads where it stands. KEYS: the cache's tag, its settings.
 * ARGV: that tag, the message that clears the cache, then the settings. Reply: also the tick of its last clear.
 */
export const syncScript: Script = script(
  'sync',
  HOME,
  TAGS,
  `
local tagKey, settings, tag, message = KEYS[1], KEYS[2], shift(ARGV), shift(ARGV)
if #ARGV > 0 then
  redis.call('ZREMRANGEBYSCORE', settings, '-inf', now)
  for _, setting in ipairs(ARGV) do
    local added = redis.call('ZADD', settings, now + ${SETTING_MS}, setting) == 1
    -- Until now, writers have not kept the copies or the filter up to date.
    if added and (setting:find('^shards') or setting:find('^filter')) then invalidateTags({ tagKey }, { tag }, message) end
  end
  redis.call('PEXPIRE', settings, ${SETTING_MS})
end
return { epoch, tick, tickOf(tagKey, tag, ${HOME_MS}) }`,
)
