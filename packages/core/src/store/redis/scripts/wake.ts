import { type Script, script } from '../../../client/script.js'
import { TOKEN_BYTES } from '../../token.js'
import { HOME } from './home.js'

/**
 * Wakes an instance, with the entries that it waits for if they are all still stored. Any later invalidation then comes
 * after them on the bus. KEYS: their records. ARGV: the channel, the message without them and with them, then their ids.
 */
export const wakeScript: Script = script(
  'wake',
  HOME,
  `
local message = ARGV[3]
for i, key in ipairs(KEYS) do
  local head = redis.pcall('GETRANGE', key, '0', '127')
  local id = type(head) == 'string' and #head >= 5 and 10 + select(2, struct.unpack('>BI4', head))
  if not id or head:sub(id, id + ${TOKEN_BYTES - 1}) ~= ARGV[3 + i] then message = ARGV[2] end
end
return reply(publish(ARGV[1], message))`,
)
