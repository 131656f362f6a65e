import { once } from 'node:events'
import { startShop } from './shop.js'

const {
  catalogues: [a, b],
  admin,
  postgres,
  stop,
} = await startShop()
console.log(`The shop is running. Try these, and press Ctrl-C to stop it.

  curl -i ${a}/products/1
  curl -X PUT ${admin}/products/1/price -H 'content-type: application/json' -d '{"price":5}'
  curl -i ${b}/products/1
  psql ${postgres.url} -c 'update products set price = 7 where id = 1'
  curl '${a}/search?text=teapot'
  curl ${a}/sellers/ann@example.com
  curl ${a}/metrics`)
await Promise.race([once(process, 'SIGINT'), once(process, 'SIGTERM')])
await stop()
