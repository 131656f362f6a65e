import { once } from 'node:events'
import { existsSync } from 'node:fs'
import { pathToFileURL } from 'node:url'
import { toError } from '../runtime/reporter.js'
import { type Command, remark, UsageError } from './command.js'
import { CONNECTION_HELP, open, readArguments } from './connect.js'

export const follow: Command = {
  summary: 'run change feeds from a config module, until SIGINT or SIGTERM',
  help: `Usage: tiercel follow MODULE

The module's default export is a function that is given an instance, and starts feeds on it.

${CONNECTION_HELP}`,
  async run(args) {
    const { flags, positionals } = readArguments(args)
    const [path] = positionals
    if (path === undefined || positionals.length > 1) throw new UsageError('give one config module')
    if (!existsSync(path)) throw new UsageError(`there is no file ${path}`)
    const { default: start } = await import(pathToFileURL(path).href)
    if (typeof start !== 'function')
      throw new UsageError(`${path} must export default a function of an instance`)

    const logAt = (level: string) => (fields: object, message: string) =>
      remark(
        { data: { level, time: new Date(), ...fields, message }, text: `${level}: ${message}` },
        flags.json,
      )
    const logger = { info: logAt('info'), warn: logAt('warn'), error: logAt('error') }
    const tiercel = open(flags, logger)
    tiercel.on('error', (error) => logger.error({}, toError(error).message))
    try {
      await start(tiercel)
      const feeds = Object.keys(tiercel.stats().feeds)
      if (feeds.length === 0)
        throw new UsageError(`${path} has started no feed; await followPostgres, followMysql or followQueue`)
      const stopped = Promise.race([once(process, 'SIGINT'), once(process, 'SIGTERM')])
      logger.info({ feeds }, `following ${feeds.join(', ')}`)
      await stopped
      return { data: tiercel.stats().feeds }
    } finally {
      await tiercel.close()
    }
  },
}
